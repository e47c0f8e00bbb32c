"""Fitted transforms as built-in and NumPy values only, which stock gensim can unpickle."""

import dataclasses
from typing import NamedTuple

from gensim_mmfuse.transforms.anchored import AnchoredEncoder, KernelRidge, Smoother, TextEncoder
from gensim_mmfuse.transforms.evidence import EvidenceEncoder, FrequencyEncoder, ModalityEstimator, ResidualTable
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.gates import Categories, SampleGate, TableGate, VisionGate
from gensim_mmfuse.transforms.image_encoder import ImageEncoder, KNeighborsProjection
from gensim_mmfuse.transforms.layers import Layer, Networks


class _Schema(NamedTuple):
    transform_class: type
    field_tags: tuple[str, ...]  # the stored key of each dataclass field, in field order


# These strings are the file format. Python names may change, and a field with a default may be appended.
_SCHEMAS = {
    "Fusion": _Schema(
        Fusion, ("input_size", "widths", "encoder", "gate", "reducers", "report", "modalities", "scales")
    ),
    "Networks": _Schema(Networks, ("text", "vision", "observed", "joint", "extra")),
    "Layer": _Schema(Layer, ("weight", "bias", "tanh")),
    "ImageEncoder": _Schema(ImageEncoder, ("backbone", "steps")),
    "Lookalikes": _Schema(KNeighborsProjection, ("centre", "visual", "words")),
    "AnchoredEncoder": _Schema(AnchoredEncoder, ("text", "mapping", "smoother")),
    "TextEncoder": _Schema(TextEncoder, ("whitening", "up", "down", "scale")),
    "KernelRidge": _Schema(KernelRidge, ("words", "coefficients", "offset", "sharpness")),
    "Smoother": _Schema(Smoother, ("anchors", "balance", "neighbours", "strength")),
    "EvidenceEncoder": _Schema(EvidenceEncoder, ("refinement", "frequency", "anchors", "gamma", "estimators")),
    "FrequencyEncoder": _Schema(FrequencyEncoder, ("rarity", "weight", "residuals")),
    "ModalityEstimator": _Schema(ModalityEstimator, ("regression", "residuals")),
    "ResidualTable": _Schema(ResidualTable, ("projection", "fingerprints", "residuals")),
    "TableGate": _Schema(TableGate, ("tables", "categories")),
    "Categories": _Schema(Categories, ("names", "members")),
    "SampleGate": _Schema(SampleGate, ("layers",)),
    "VisionGate": _Schema(VisionGate, ("layer", "middle")),
}
_CLASS_TAGS = {schema.transform_class: tag for tag, schema in _SCHEMAS.items()}


def _get_field_names(class_tag: str) -> dict[str, str]:
    """Return the dataclass field name for each field tag of `class_tag`."""
    schema = _SCHEMAS[class_tag]
    names = (field.name for field in dataclasses.fields(schema.transform_class))
    return dict(zip(schema.field_tags, names, strict=True))


def serialize_transform(value: object) -> object:
    """Replace each transform in `value` by a dictionary of its tagged fields."""
    if dataclasses.is_dataclass(value):
        class_tag = _CLASS_TAGS[type(value)]
        fields = {tag: serialize_transform(getattr(value, name)) for tag, name in _get_field_names(class_tag).items()}
        return {"kind": class_tag, **fields}
    return list(map(serialize_transform, value)) if isinstance(value, list) else value


def deserialize_transform(value: object) -> object:
    """Invert `serialize_transform`."""
    if isinstance(value, dict) and "kind" in value:
        names = _get_field_names(value["kind"])
        fields = {names[tag]: deserialize_transform(field) for tag, field in value.items() if tag != "kind"}
        return _SCHEMAS[value["kind"]].transform_class(**fields)
    return list(map(deserialize_transform, value)) if isinstance(value, list) else value
