"""`mmfuse vqa`."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.output import print_rankings, print_table, to_json
from gensim_mmfuse.utils import defaults

logger = logging.getLogger(__name__)

app = typer.Typer(help="Answer questions about images.", no_args_is_help=True, rich_markup_mode=None)

Model = Annotated[str, Argument(metavar="MODEL", help="From `mmfuse vqa train`.")]
Table = Annotated[str, Argument(metavar="TABLE", help="The columns image, question and answer; or VQA v2's JSON.")]
Images = Annotated[str, Option(metavar="DIR", help="The directory of the images.")]
ImageList = Annotated[str | None, Option(metavar="FILE", help="Use only these images, one on each line.")]


def _check_output(output: str, table: str, images: str, *other_inputs: str | None) -> None:
    """Raise if `output` cannot be written or is an input. An earlier result in the image directory may be replaced."""
    from gensim_mmfuse.io.streams import check_writable
    from gensim_mmfuse.vision.images import is_image_name
    from gensim_mmfuse.vqa.questions import get_split_paths

    image_directory = images if is_image_name(Path(output).resolve().name) else None
    check_writable(output, inputs=[table, *get_split_paths(table), image_directory, *other_inputs])


@app.command()
def train(
    table: Table,
    images: Images,
    vectors: Annotated[str, Option(metavar="SRC", help="Word vectors, from any source.")],
    output: shared.Output = "vqa.safetensors",
    image_list: ImageList = None,
    fusion: Annotated[str, Option(metavar="NAME", help="mutan, tucker, mlp, product, sum or concat.")] = "mutan",
    glimpses: Annotated[
        int | None, Option(metavar="N", help="Attention maps; 0 for none. [default: 2 from 10,000 images, else 0]")
    ] = None,
    backbone: shared.Backbone = defaults.BACKBONE,
    grid: Annotated[int, Option(metavar="N", help="An image has N x N regions.")] = 3,
    epochs: Annotated[int, Option(metavar="N", help="Passes over the questions.")] = 12,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
) -> None:
    """Train a model, and save it."""
    from gensim_mmfuse import vqa

    _check_output(output, table, images, vectors, image_list)
    model = vqa.train(
        table,
        images,
        vectors,
        image_list=image_list,
        fusion=fusion,
        glimpses=glimpses,
        backbone=backbone,
        grid=grid,
        epochs=epochs,
        seed=seed,
        device=device,
    )
    model.save(output)
    logger.info("Saved a model with %s answers to %s", f"{len(model.answers):,}", output)


@app.command()
def evaluate(
    model: Model,
    table: Table,
    images: Images,
    image_list: ImageList = None,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
) -> None:
    """Print a model's accuracy."""
    from gensim_mmfuse.vqa import Answerer

    scores = Answerer.load(model, device).evaluate(table, images, image_list=image_list)
    if as_json:
        print(to_json(scores))
    else:
        print_table(scores.items())


@app.command()
def predict(
    model: Model,
    table: Annotated[str, Argument(metavar="TABLE", help="The columns image and question; or VQA v2's questions.")],
    images: Images,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Where to save the JSON. [default: print it]")
    ] = None,
    image_list: ImageList = None,
    device: shared.Device = "auto",
) -> None:
    """Answer questions that have no answers, in VQA's official results format."""
    from gensim_mmfuse.io.streams import open_atomic_output
    from gensim_mmfuse.vqa import Answerer

    if output is not None:
        _check_output(output, table, images, model, image_list)
    predictions = Answerer.load(model, device).predict(table, images, image_list=image_list)
    if output is None:
        print(to_json(predictions))
        return
    with open_atomic_output(output) as stream:
        stream.write(f"{to_json(predictions)}\n".encode())
    logger.info("Saved %s answers to %s", f"{len(predictions):,}", output)


@app.command()
def ask(
    model: Model,
    image: Annotated[str, Argument(metavar="IMAGE")],
    question: Annotated[str, Argument(metavar="QUESTION")],
    topn: shared.Topn = 5,
    attention: Annotated[str | None, Option(metavar="FILE", help="Save a heatmap of the regions' weights.")] = None,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
) -> None:
    """Print the most probable answers to a question about an image."""
    from gensim_mmfuse.io.streams import check_writable
    from gensim_mmfuse.vision.backbones import resolve_backbone_device
    from gensim_mmfuse.vqa import Answerer

    device = resolve_backbone_device(device, image_count=1)
    if attention is not None:
        check_writable(attention, inputs=[model])
    print_rankings({question: Answerer.load(model, device).ask(image, question, topn, attention=attention)}, as_json)
