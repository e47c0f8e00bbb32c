"""Arguments that several commands share, and their parsers."""

from typing import Annotated

from typer import Argument, Option

EXAMPLES = ("horse", "violin", "lemon", "hope")

Model = Annotated[str, Argument(metavar="MODEL", help="A saved model, a vector file or any other source.")]
Text = Annotated[str, Option(metavar="SRC", help="A vector file, gensim:NAME, spacy:NAME or hf:REPO.")]
Vision = Annotated[
    str,
    Option(metavar="SRC", help="A vector file, imagenet21k, timm:MODEL, clip:REPO, a directory of images, or none."),
]
Modalities = Annotated[
    list[str] | None,
    Option("--modality", metavar="NAME=SRC", help="Fuse another modality, such as clip=clip:REPO. Repeatable."),
]
Scales = Annotated[
    list[str] | None,
    Option("--scale", metavar="NAME=X", help="Multiply a modality's weight, as in vision=0.5. Repeatable."),
]
Pairs = Annotated[
    str | None, Option(metavar="FILE", help="Related words to train on, two per row. [default: from WordNet]")
]
DevPairs = Annotated[
    str | None, Option(metavar="FILE", help="Pairs to select the learning rate on. [default: a held-out fraction]")
]
Categories = Annotated[str | None, Option(metavar="FILE", help="A word and its category per row. [default: WordNet's]")]
Dim = Annotated[int | None, Option(metavar="N", help="Reduce the output to this many dimensions.")]
VisionDim = Annotated[
    int | None, Option(metavar="N", help="Maximum dimension of the vision part. [default: by method]")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu or cuda.")]
Words = Annotated[str | None, Option(metavar="FILE", help="Use only these words, one per line.")]
Among = Annotated[str | None, Option(metavar="FILE", help="Search only these words, one per line.")]
Output = Annotated[str, Option("--output", "-o", metavar="FILE", help="Path of the saved model.")]
Backbone = Annotated[str, Option(metavar="NAME", help="One of timm's models, or torchvision:MODEL.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Trusted = Annotated[bool, Option("--trusted", help="Load a saved model even if that runs code from it.")]
Topn = Annotated[int, Option("--topn", "-n", min=1, metavar="N", help="Number of results.")]


def read_word_list(path: str | None) -> list[str] | None:
    """Read the file of a `Words` or `Among` option, if it was given."""
    from gensim_mmfuse.io.word_tables import read_words

    return None if path is None else read_words(path)


def _parse_assignments(arguments: list[str] | None, option: str, value_name: str) -> dict[str, str]:
    assignments = {}
    for argument in arguments or []:
        name, _, value = argument.partition("=")
        if not name or not value:
            raise ValueError(f"{option} must be NAME={value_name}, got {argument!r}")
        if name in assignments:
            raise ValueError(f"{option} names {name!r} twice")
        assignments[name] = value
    return assignments


def parse_source(argument: str) -> str | None:
    """Return the source `argument`, or None for ``none``."""
    return None if argument == "none" else argument


def parse_modalities(arguments: list[str] | None) -> dict[str, str | None]:
    """Parse the values of `Modalities`. The source ``none`` removes a default modality."""
    assignments = _parse_assignments(arguments, "--modality", "SOURCE")
    return {name: parse_source(source) for name, source in assignments.items()}


def parse_scales(arguments: list[str] | None) -> dict[str, float]:
    """Parse the values of `Scales`."""
    scales = {}
    for name, value in _parse_assignments(arguments, "--scale", "NUMBER").items():
        try:
            scales[name] = float(value)
        except ValueError:
            raise ValueError(f"--scale must be NAME=NUMBER, got '{name}={value}'") from None
    return scales
