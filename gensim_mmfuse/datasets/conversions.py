"""Converting published files to the tab-separated tables that the benchmarks read."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_COLORS = ("black", "blue", "brown", "gray", "green", "orange", "pink", "purple", "red", "white", "yellow")
_TREC_LABELS = ("DESC", "ENTY", "ABBR", "HUM", "LOC", "NUM")
_MSR_VIDEO_PAIR_COUNT = 250  # STS-B's first pairs, whose source corpus may not be redistributed


class Conversion(NamedTuple):
    """A table's header, and the function that parses its rows from the published text."""

    header: Sequence[str]
    parse_rows: Callable[[str], Iterable[Sequence[str]]]

    def convert(self, content: bytes) -> bytes:
        """Return the table as UTF-8 without quoting. White space is collapsed, and an invalid byte is a space."""
        text = content.decode("utf-8-sig", "replace").replace("\ufffd", " ")
        rows = [self.header, *self.parse_rows(text)]
        return "".join("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows).encode()


def _parse_coda(text: str) -> list[list[str]]:
    return [[word, *(f"{value:.6f}" for value in values)] for word, values in json.loads(text).items()]


def _parse_things(text: str) -> list[list[str]]:
    rows = csv.DictReader(io.StringIO(text), delimiter=";")
    return [[row["word"], f"{float(row['meanSize']):.2f}", row["uniqueID"].replace(" ", "_")] for row in rows]


def _parse_pairs(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip()]


def _parse_labeled_texts(text: str) -> list[list[str]]:
    return [line.split(" ", 1) for line in text.split("\n") if line.strip()]


def _parse_trec(text: str) -> list[list[str]]:
    return [[_TREC_LABELS[int(label)], question] for label, question in _parse_labeled_texts(text)]


def _parse_stsb(text: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text)))[_MSR_VIDEO_PAIR_COUNT:]


CODA = Conversion(("word", *_COLORS), _parse_coda)
THINGS = Conversion(("word", "size", "concept_id"), _parse_things)
CARD = Conversion(("word1", "word2", "score"), _parse_pairs)
SIMLEX = Conversion(("word1", "word2", "score"), lambda text: _parse_pairs(text)[1:])
STSB = Conversion(("sentence1", "sentence2", "score"), _parse_stsb)
TREC = Conversion(("label", "text"), _parse_trec)
SST2 = Conversion(("label", "text"), _parse_labeled_texts)
