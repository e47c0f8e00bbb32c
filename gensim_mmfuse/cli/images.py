"""`mmfuse features`, `mmfuse label` and `mmfuse find`."""

import logging
from typing import Annotated

from typer import Argument, Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.convert import Format, check_model_output, infer_format, write_model
from gensim_mmfuse.cli.output import print_rankings
from gensim_mmfuse.cli.query import check_known, open_model
from gensim_mmfuse.utils import defaults

logger = logging.getLogger(__name__)

Images = Annotated[list[str], Argument(metavar="IMAGE...", help="Image files, or directories of them.")]


def features(
    images: Annotated[
        str,
        Argument(
            metavar="IMAGE_DIR", help="A subdirectory for each word or synset, a table of word, path, or an image."
        ),
    ],
    output: shared.Output = "features.kv",
    backbone: shared.Backbone = defaults.BACKBONE,
    min_images: Annotated[int, Option(metavar="N", help="Omit words with fewer images.")] = 1,
    max_images: Annotated[int, Option(metavar="N", help="Use at most this many images for each word.")] = 100,
    dim: Annotated[int | None, Option(metavar="N", help="Reduce the vectors to N dimensions by PCA.")] = None,
    words: shared.Words = None,
    device: shared.Device = "auto",
) -> None:
    """Average a backbone's features over each word's images."""
    from gensim_mmfuse.vision import image_vectors
    from gensim_mmfuse.vision.distributed import get_process_group

    with get_process_group() as process_group:
        if process_group.rank == 0:
            check_model_output(output, [images, words])
        model = image_vectors(
            images,
            backbone=backbone,
            min_images=min_images,
            max_images=max_images,
            dim=dim,
            words=shared.read_word_list(words),
            device=device,
            process_group=process_group,
        )
    if process_group.rank == 0:
        write_model(model, output)
        if infer_format(output) != Format.native:
            logger.info("This format stores only the vectors; a .kv file also stores dispersion, counts and backbone")


def label(
    model: shared.Model,
    images: Images,
    topn: shared.Topn = 5,
    among: shared.Among = None,
    restrict_vocab: Annotated[int | None, Option(min=1, metavar="N", help="Consider only the first N words.")] = None,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
    trusted: shared.Trusted = False,
) -> None:
    """Print the nearest words to each image."""
    from gensim_mmfuse.vision import label_images

    vectors = open_model(model, trusted)
    words = shared.read_word_list(among)
    rankings = label_images(vectors, images, topn, among=words, restrict_vocab=restrict_vocab, device=device)
    print_rankings(rankings, as_json)


def find(
    model: shared.Model,
    word: Annotated[str, Argument(metavar="WORD")],
    images: Images,
    topn: shared.Topn = 10,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
    trusted: shared.Trusted = False,
) -> None:
    """Print the nearest images to a word."""
    from gensim_mmfuse.vision.retrieval import match_keys, rank_images

    vectors = open_model(model, trusted)
    check_known(vectors, [str(match_keys(vectors, [word])[0])])
    print_rankings({word: rank_images(vectors, word, images, topn, device=device)}, as_json)
