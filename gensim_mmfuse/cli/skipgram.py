"""`mmfuse skipgram`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option
from typer.models import OptionInfo

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.convert import check_model_output, write_model
from gensim_mmfuse.utils import defaults


def _make_number_option(help_text: str, *names: str) -> OptionInfo:
    return Option(*names, metavar="N", help=help_text)


def _make_choice_option(help_text: str) -> OptionInfo:
    return Option(metavar="KIND", help=help_text)


def skipgram(
    command: Context,
    corpus: Annotated[list[str], Argument(metavar="CORPUS...", help="Text files, compressed or not, or directories.")],
    output: shared.Output = "skipgram.kv",
    tokenized: Annotated[bool, Option("--tokenized", help="Only split at spaces; keep case and punctuation.")] = False,
    vector_size: Annotated[int, _make_number_option("Vector dimension.", "--vector-size", "--dim")] = 100,
    window: Annotated[int, _make_number_option("Maximum distance of a context word.")] = 5,
    min_count: Annotated[int, _make_number_option("Drop less frequent words.")] = 5,
    sample: Annotated[float, _make_number_option("Subsample words above this frequency.")] = 1e-3,
    negative: Annotated[int, _make_number_option("Negative samples per window.")] = 5,
    epochs: Annotated[int, _make_number_option("Passes over the corpus.")] = 5,
    alpha: Annotated[float, _make_number_option("Initial learning rate.")] = 0.025,
    seed: Annotated[int, _make_number_option("With one worker, the same seed gives the same vectors.")] = 1,
    workers: Annotated[int | None, _make_number_option("Threads. [default: every CPU]")] = None,
    vision: Annotated[str | None, Option(metavar="SRC", help="Visual vectors, such as imagenet21k.")] = None,
    model: Annotated[str, _make_choice_option("With --vision: A, or B with a learned mapping.")] = "A",
    vision_weight: Annotated[float, _make_number_option("Weight of the --vision objective.")] = 1.0,
    scenes: Annotated[
        list[str] | None, Option(metavar="FILE", help="Visual Genome's or COCO's JSON, or a table; repeat it.")
    ] = None,
    context: Annotated[str, _make_choice_option("With --scenes: objects, masked or patches.")] = "objects",
    geometry: Annotated[str | None, _make_choice_option("Use the boxes' positions, as numbers or flags.")] = None,
    merge: Annotated[str, _make_choice_option("How geometry is merged with a context: concat or bilinear.")] = "concat",
    context_weight: Annotated[float, _make_number_option("Weight of the --scenes objective.")] = 0.2,
    images: Annotated[str | None, Option(metavar="DIR", help="The scenes' images, for masked and patches.")] = None,
    backbone: shared.Backbone = defaults.BACKBONE,
    device: shared.Device = "auto",
    sequential: Annotated[
        bool, Option("--sequential", help="The baseline: train separately, then merge by PCA.")
    ] = False,
) -> None:
    """Train word vectors on text and vision together. An interrupted run resumes from OUTPUT.checkpoint."""
    from gensim_mmfuse.io.replacement import find_descriptor
    from gensim_mmfuse.io.streams import is_url
    from gensim_mmfuse.skipgram import SkipGram, TextFiles
    from gensim_mmfuse.skipgram.text_files import CHECKPOINT_SUFFIX
    from gensim_mmfuse.threads import get_num_threads

    check_model_output(output, inputs=[corpus, vision, scenes, images])
    options = {name: value for name, value in command.params.items() if name not in ("corpus", "output", "tokenized")}
    options |= {"workers": get_num_threads() if workers is None else workers, "scenes": scenes or None}
    is_stream = is_url(output) or find_descriptor(Path(output)) is not None or Path(output).is_char_device()
    checkpoint = None if is_stream else Path(f"{Path(output).expanduser()}{CHECKPOINT_SUFFIX}")
    sentences = TextFiles(corpus, tokenized=tokenized).exclude_file(output)
    write_model(SkipGram(sentences, checkpoint=checkpoint, **options).wv, output)
    if checkpoint is not None:
        checkpoint.unlink()
