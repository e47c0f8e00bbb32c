"""Generate the tables in gensim_mmfuse/datasets/wordnet_tables from WordNet 3.0.

usage: python scripts/make_wordnet_tables.py WORDNET_DIRECTORY

Debian's wordnet-base and wordnet-sense-index install that directory at /usr/share/wordnet. The pairs omit every word
of the named similarity benchmarks, so that a default model can be scored on any of them.
"""

import collections
import itertools
import lzma
import re
import sys
from pathlib import Path

from gensim_mmfuse.datasets.pairs import load_benchmark_words
from gensim_mmfuse.datasets.registry import PAPER_BENCHMARKS

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "gensim_mmfuse" / "datasets" / "wordnet_tables"
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
NOUNS = (
    "Tops act animal artifact attribute body cognition communication event feeling food group location motive "
    "object person phenomenon plant possession process quantity relation shape state substance time"
)
VERBS = (
    "body change cognition communication competition consumption contact creation emotion motion perception "
    "possession social stative weather"
)
# By lexicographer file number.
SUPERSENSES = ["adj.all", "adj.pert", "adv.all"]
SUPERSENSES += [f"noun.{name}" for name in NOUNS.split()] + [f"verb.{name}" for name in VERBS.split()] + ["adj.ppl"]
MAX_DEFINITION_COUNT = 1000  # a word in more definitions is a function word


def read_records(path: Path) -> list[str]:
    """Return the lines of a WordNet file without its license header, which is indented."""
    return [line for line in path.read_text().splitlines() if not line.startswith(" ")]


def find_supersenses(directory: Path) -> list[tuple[str, str]]:
    """Return each one-word lemma with its most often tagged supersense, or that of its first sense."""
    tag_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    senses = [line.split() for line in read_records(directory / "index.sense")]
    for key, _offset, _number, tags in sorted(senses, key=lambda sense: int(sense[2])):
        lemma, _, position = key.partition("%")
        if "_" not in lemma:
            tag_counts[lemma][SUPERSENSES[int(position.split(":")[1])]] += int(tags)
    return [(counts.most_common(1)[0][0], lemma) for lemma, counts in tag_counts.items()]


def find_related_pairs(
    directory: Path, excluded_words: set[str]
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return pairs of lemmas with the same first sense, and of a lemma and a content word of its definition."""
    sense_to_lemmas = collections.defaultdict(list)
    sense_to_definition = {}
    gloss_words = set()
    for part in PARTS_OF_SPEECH:
        for line in read_records(directory / f"data.{part}"):
            gloss = line.partition("|")[2].lower()
            gloss_words.update(re.findall("[a-z]+", gloss))
            sense_to_definition[part, line[:8]] = set(re.findall("[a-z]+", gloss.partition('"')[0]))
        for fields in map(str.split, read_records(directory / f"index.{part}")):
            sense_to_lemmas[part, fields[-int(fields[2])]].append(fields[0])
    # Lemmas that no gloss uses are mostly too rare to have a good text vector.
    usable_words = {word for word in gloss_words if len(word) > 2} - excluded_words
    definition_counts = collections.Counter(itertools.chain.from_iterable(sense_to_definition.values()))
    synonyms: list[tuple[str, str]] = []
    definitions = []
    for sense, all_lemmas in sense_to_lemmas.items():
        lemmas = sorted(usable_words.intersection(all_lemmas))
        content = [
            word for word in sense_to_definition[sense] & usable_words if definition_counts[word] < MAX_DEFINITION_COUNT
        ]
        synonyms += itertools.combinations(lemmas, 2)
        definitions += [(lemma, word) for lemma in lemmas for word in content if word != lemma]
    return synonyms, definitions


def write_table(name: str, pairs: list[tuple[str, str]]) -> None:
    """Write `pairs` with one line per first word."""
    groups = itertools.groupby(sorted(set(pairs)), key=lambda pair: pair[0])
    text = "".join(" ".join([head, *(word for _, word in group)]) + "\n" for head, group in groups)
    (OUTPUT_DIRECTORY / f"{name}.txt.xz").write_bytes(lzma.compress(text.encode(), preset=9))
    print(f"{name}: {len(set(pairs)):,} entries")


def main(directory: Path) -> None:
    """Write every table and the license from the WordNet files in `directory`."""
    synonyms, definitions = find_related_pairs(
        directory, load_benchmark_words([*PAPER_BENCHMARKS, "vissim", "wordsim353"])
    )
    write_table("supersenses", find_supersenses(directory))
    write_table("synonyms", synonyms)
    write_table("definitions", definitions)
    notice = [line[4:].strip() for line in (directory / "data.noun").read_text().splitlines() if line.startswith(" ")]
    (OUTPUT_DIRECTORY / "LICENSE").write_text("\n".join(notice) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
