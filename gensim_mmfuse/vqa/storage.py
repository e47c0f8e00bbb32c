"""The model file: safetensors with JSON metadata. Every stored name has an explicit tag here."""

import json
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gensim_mmfuse.io.streams import open_atomic_output
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.vqa.config import NetworkConfig
from gensim_mmfuse.vqa.dataset import RegionProjection
from gensim_mmfuse.vqa.ensemble import Ensemble
from gensim_mmfuse.vqa.fusion_layers import Sizes
from gensim_mmfuse.vqa.kernel_model import KernelModel
from gensim_mmfuse.vqa.network import Network, NetworkConstants
from gensim_mmfuse.vqa.tokens import Tokenizer

FORMAT = "gensim_mmfuse.vqa"
VERSION = 2

# Each table maps a Python name to its tag in the file. A tag never changes.
_CONFIG_TAGS = {"fusion": "fusion", "glimpses": "glimpses", "backbone": "backbone", "grid": "grid"}
_SIZES_ORDER = ("projection", "core", "rank", "dropout")
_NETWORK_TAGS = {  # for each component of a `state_dict` key
    "weight": "weight",
    "bias": "bias",
    "image_mean": "image_mean",
    "image_scale": "image_scale",
    "encoder": "encoder",
    "vectors": "vectors",
    "projection": "projection",
    "filters": "filters",
    "attention": "attention",
    "scorer": "scorer",
    "fusion": "classifier",
    "question": "question",
    "image": "image",
    "output": "output",
    "question_hidden": "question_half",
    "image_hidden": "image_half",
    "core": "core",
    "question_factors": "question_factors",
    "image_factors": "image_factors",
    "head": "head",
    "answer_vectors": "answer_vectors",
    "question_residual": "question_residual",
    "mention_gate": "mention_gate",
}
_KERNEL_MODEL_TAGS = {
    "word_weights": "kernel.word_weights",
    "question_mean": "kernel.question_mean",
    "support_questions": "kernel.questions",
    "support_image_indices": "kernel.image_indices",
    "support_regions": "kernel.regions",
    "answer_coefficients": "kernel.answer_coefficients",
    "presence_coefficients": "kernel.presence_coefficients",
    "presence_prior": "kernel.presence_prior",
}
_REGION_PROJECTION_TAGS = {"mean": "regions.mean", "axes": "regions.axes"}
_WEIGHTS_TAG = "ensemble_weights"


class ModelContent(NamedTuple):
    """The content of a model file."""

    config: NetworkConfig
    tokenizer: Tokenizer
    answers: list[str]
    ensemble: Ensemble


def _get_network_tag(key: str) -> str:
    """Return the tag of a `state_dict` key. The parameters of a layer that was added to `FUSIONS` keep their names."""
    return ".".join(_NETWORK_TAGS.get(name, name) for name in key.split("."))


def write_model(path: FilePath, content: ModelContent) -> None:
    """Write `content` atomically. A model that was read from format version 1 is written in that version."""
    config, tokenizer, answers, ensemble = content
    tensors = {_get_network_tag(key): tensor for key, tensor in ensemble.network.state_dict().items()}
    version = 1 if ensemble.kernel_model is None else VERSION
    if version > 1:
        tensors |= {tag: getattr(ensemble.kernel_model, name) for name, tag in _KERNEL_MODEL_TAGS.items()}
        tensors |= {tag: getattr(ensemble.region_projection, name) for name, tag in _REGION_PROJECTION_TAGS.items()}
        tensors[_WEIGHTS_TAG] = ensemble.weights
    stored_config = {tag: getattr(config, name) for name, tag in _CONFIG_TAGS.items()}
    stored_config["sizes"] = [getattr(config.sizes, name) for name in _SIZES_ORDER]
    description = json.dumps({"design": stored_config, "words": tokenizer.words, "answers": answers})
    metadata = {"format": FORMAT, "version": str(version), "content": description}
    with open_atomic_output(path) as stream:
        stream.write(safetensors.torch.save({tag: tensor.contiguous() for tag, tensor in tensors.items()}, metadata))


def read_model(path: FilePath, device: torch.device) -> ModelContent:
    """Read a model file of any format version onto `device`."""
    file = Path(path).expanduser()
    file.open("rb").close()  # the errors of safetensors do not name the file
    try:
        with safetensors.safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it is not a model of `mmfuse vqa train`")
        if (version := int(metadata["version"])) > VERSION:
            raise ValueError(f"its format version is {version}, newer than {VERSION}; upgrade gensim_mmfuse")
        description = json.loads(metadata["content"])
        stored_config = description["design"]
        sizes = Sizes(**dict(zip(_SIZES_ORDER, stored_config["sizes"], strict=True)))
        config = NetworkConfig(sizes=sizes, **{name: stored_config[tag] for name, tag in _CONFIG_TAGS.items()})
        tensors = safetensors.torch.load_file(file, str(device))
        ensemble = _build_ensemble(config, tensors, len(description["answers"]), version)
        return ModelContent(
            config, Tokenizer(description["words"], lowercase=version == 1), description["answers"], ensemble
        )
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def _build_ensemble(config: NetworkConfig, tensors: dict[str, Tensor], answer_count: int, version: int) -> Ensemble:
    answer_vectors = None if version == 1 else tensors["head.answer_vectors"]
    constants = NetworkConstants(
        tensors["encoder.vectors"], tensors["image_mean"], tensors["image_scale"], answer_vectors
    )
    with torch.device("meta"):
        network = Network(config, constants, answer_count).eval()
    network.load_state_dict({key: tensors[_get_network_tag(key)] for key in network.state_dict()}, assign=True)
    if version == 1:
        return Ensemble(network, torch.ones(1, device=constants.image_mean.device))
    return Ensemble(
        network,
        tensors[_WEIGHTS_TAG],
        KernelModel(**{name: tensors[tag] for name, tag in _KERNEL_MODEL_TAGS.items()}),
        RegionProjection(**{name: tensors[tag].cpu() for name, tag in _REGION_PROJECTION_TAGS.items()}),
    )
