"""`mmfuse convert`, and the model output of the other commands."""

import enum
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.io.formats import registry
from gensim_mmfuse.io.formats.registry import Format, infer_format

if TYPE_CHECKING:
    from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors

__all__ = ["Format", "check_model_output", "convert", "infer_format", "write_model"]

logger = logging.getLogger(__name__)

_OUTPUT_HELP = (
    ".kv is native, .txt and .vec text, .bin binary, .tsv TensorBoard's projector, DIRECTORY/ model2vec; "
    "also .npz, .safetensors and .zip."
)


class Dtype(enum.StrEnum):
    """The values of `--dtype`."""

    float32 = enum.auto()
    float16 = enum.auto()
    int8 = enum.auto()


def check_model_output(path: str, inputs: Iterable[object] = (), file_format: Format | None = None) -> None:
    """Raise if `write_model` would refuse `path`, or would overwrite one of `inputs`. See `check_writable`."""
    registry.check_output(path, registry.resolve_format(path, file_format), inputs)


def write_model(model: "MultimodalKeyedVectors", path: str, file_format: Format | None = None) -> None:
    """Export `model`, by default in the format that the suffix of `path` denotes, and log its size."""
    model.export(path, format=file_format)
    logger.info("Saved %s words of %d dimensions to %s", f"{len(model):,}", model.vector_size, path)


def _check_options(content_format: Format, dtype: Dtype | None, keep_mapping: bool) -> None:
    formats = registry.list_dtype_preserving_formats()
    if dtype in (Dtype.float16, Dtype.int8) and content_format not in formats:
        raise ValueError(
            f"{dtype} (--dtype, --half) needs one of the formats {', '.join(formats)}: "
            f"the {content_format} format always holds float32"
        )
    if keep_mapping and content_format != Format.native:
        raise ValueError(f"--keep-mapping needs the native format (.kv), got {content_format}")


def convert(
    source: Annotated[str, Argument(metavar="IN", help="A saved model, a vector file or any other source.")],
    output: Annotated[str, Argument(metavar="OUT", help=_OUTPUT_HELP)],
    file_format: Annotated[Format | None, Option("--format", help="Overrides the suffix; glove has no header.")] = None,
    dim: Annotated[int | None, Option(min=1, metavar="N", help="Project onto N principal axes.")] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Keep only the first N words.")] = None,
    words: shared.Words = None,
    dtype: Annotated[Dtype | None, Option(help="How values are stored. [default: as in the input]")] = None,
    half: Annotated[bool, Option("--half", help="Short for --dtype float16.")] = False,
    keep_mapping: Annotated[
        bool, Option("--keep-mapping", help="Keep the fitted mapping, which adds words and labels images.")
    ] = False,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of the input's keys.")] = "utf8",
    unicode_errors: Annotated[str, Option(metavar="MODE", help="strict, replace or ignore.")] = "strict",
    spaces_in_keys: Annotated[bool, Option("--spaces-in-keys", help="Accept keys such as 'pier 39'.")] = False,
    trusted: shared.Trusted = False,
) -> None:
    """Convert vectors from any source to another format, size or precision."""
    from gensim_mmfuse.io.formats.base import ReadConfig
    from gensim_mmfuse.io.native.reader import LoadConfig
    from gensim_mmfuse.io.word2vec.row_parser import ReaderConfig
    from gensim_mmfuse.sources.loader import load_source, requires_model_or_download

    if half and dtype not in (None, Dtype.float16):
        raise ValueError(f"--half contradicts --dtype {dtype}")
    dtype = Dtype.float16 if half else dtype
    file_format = registry.resolve_format(output, file_format)
    check_model_output(output, [source, words], file_format)
    content_format = registry.get_content_format(output, file_format)
    _check_options(content_format, dtype, keep_mapping)

    word_list = shared.read_word_list(words)
    # A few words alone would give poor principal axes.
    keys = word_list if dim is None or requires_model_or_download(source) else None
    reader_config = ReaderConfig(encoding, unicode_errors, limit, keys=keys, spaces_in_keys=spaces_in_keys)
    model = load_source(source, ReadConfig(LoadConfig(trusted=trusted), reader_config))
    converted = model.convert(dim=dim, limit=limit, words=word_list, dtype=dtype, keep_mapping=keep_mapping)
    if content_format == Format.native and not keep_mapping and (model.fusion or model.image_encoder):
        logger.info("Dropped the fitted mapping, which adds words and labels images; --keep-mapping keeps it")
    del model
    write_model(converted, output, file_format)
