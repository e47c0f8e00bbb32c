"""The console for standard error, and progress bars, which show only on a terminal."""

from collections.abc import Iterable

import rich.console
import rich.markup
import rich.progress

console = rich.console.Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items` under a progress bar. `total` is their count, for an iterable without a length."""
    description = rich.markup.escape(description)
    return rich.progress.track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
