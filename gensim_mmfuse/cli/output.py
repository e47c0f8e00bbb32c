"""Results on standard output, as tables or JSON."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNLIMITED_WIDTH = 1 << 24  # so that no row is wrapped or cropped, in a pipe either


def _format_cell(value: object) -> Text:
    """Return `value` as `Text`, which Rich does not parse as markup. Control characters are escaped."""
    if value is None:
        return Text("-")
    text = f"{value:.3f}" if isinstance(value, float) else str(value)
    is_printable = text.replace("\u200c", "").replace("\u200d", "").isprintable()
    return Text(text if is_printable else repr(text))


def print_table(rows: Iterable[Sequence[object]], indent: str = "", *, header: Sequence[object] = ()) -> None:
    """Print aligned columns, one line a row. Floats get three decimals, and None is a hyphen."""
    table = Table(box=None, show_header=bool(header), padding=(0, 2, 0, 0), pad_edge=False)
    for name in header:
        table.add_column(_format_cell(name))
    for row in rows:
        table.add_row(*map(_format_cell, row))
    if not table.columns:
        return
    console = Console(width=_UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(indent + line.rstrip())


def print_rankings(rankings: Mapping[str, Sequence[tuple[object, float]]], as_json: bool) -> None:
    """Print each query and its (key, score) pairs."""
    if as_json:
        without_nan = {
            query: [(key, None if math.isnan(score) else score) for key, score in ranking]
            for query, ranking in rankings.items()
        }
        print(to_json(without_nan))
        return
    for query, ranking in rankings.items():
        print_table([[query]])
        print_table(ranking, indent="  ")


def to_json(value: object) -> str:
    """Serialize `value`, which may contain NumPy scalars."""
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=lambda scalar: scalar.item())
