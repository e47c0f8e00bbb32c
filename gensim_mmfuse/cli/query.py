"""`mmfuse similar`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.output import print_rankings

if TYPE_CHECKING:
    from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors


def open_model(source: str, trusted: bool = False) -> "MultimodalKeyedVectors":
    """Load any source, memory-mapped where possible."""
    from gensim_mmfuse import load_vectors
    from gensim_mmfuse.io.streams import is_uncompressed_file

    return load_vectors(source, mmap="r" if is_uncompressed_file(source) else None, trusted=trusted)


def check_known(model: "MultimodalKeyedVectors", words: list[str], *, advice: str = "") -> None:
    """Raise `KeyError` for the first word without a vector, with the closest keys and `advice`."""
    for word in words:
        if word not in model:
            suggestions = " or ".join(map(repr, model.suggest_keys(word)))
            hint = f"; did you mean {suggestions}?" if suggestions else "." if advice else ""
            raise KeyError(f"{word!r} is not in the model{hint} {advice}".rstrip())


def similar(
    model: shared.Model,
    words: Annotated[list[str], Argument(metavar="WORD...")],
    topn: shared.Topn = 10,
    negative: Annotated[
        list[str] | None, Option(metavar="WORD", help="Subtract this from the sum of the words: one analogy.")
    ] = None,
    modality: Annotated[
        str | None, Option(metavar="NAME", help="Compare by one modality: text, vision or another of the model's.")
    ] = None,
    among: shared.Among = None,
    min_score: Annotated[float | None, Option(metavar="X", help="Omit results below this cosine.")] = None,
    ignore_case: Annotated[bool, Option("--ignore-case", "-i", help="Fall back on another letter case.")] = False,
    oov_fallback: Annotated[
        bool, Option("--oov-fallback", help="Infer vectors for unknown words and phrases.")
    ] = False,
    as_json: shared.Json = False,
    trusted: shared.Trusted = False,
) -> None:
    """Print each word's nearest neighbors."""
    vectors = open_model(model, trusted)
    vectors.case_fallback |= ignore_case
    vectors.oov_fallback |= oov_fallback
    advice = "" if vectors.oov_fallback else "--oov-fallback infers a vector for it."
    check_known(vectors, words + (negative or []), advice=advice)
    queries = {word: {"positive": [word]} for word in words}
    if negative:
        queries = {" - ".join([" + ".join(words), *negative]): {"positive": words, "negative": negative}}
    rankings = vectors.most_similar_batch(
        queries.values(), topn, among=shared.read_word_list(among), min_score=min_score, modality=modality
    )
    print_rankings(dict(zip(queries, rankings, strict=True)), as_json)
