"""The `mmfuse` application: its commands, logging and error messages."""

import io
import logging
import os
import sys

import typer
from rich.logging import RichHandler
from rich.text import Text

from gensim_mmfuse.cli import build, compare, convert, evaluate, images, query, skipgram, vqa
from gensim_mmfuse.utils.progress import console

app = typer.Typer(
    help="Word vectors grounded in vision, with fast exact search.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(build.build, query.similar, evaluate.evaluate, convert.convert, compare.compare),
    *(images.features, images.label, images.find, skipgram.skipgram),
):
    app.command()(command)
app.add_typer(vqa.app, name="vqa")


class _MessageHandler(RichHandler):
    """Log the message alone, above any progress bar. Unlike in `RichHandler`'s table, it is not wrapped or padded."""

    def render(self, *, record: logging.LogRecord, **_: object) -> Text:
        return Text(self.format(record), style="yellow" if record.levelno >= logging.WARNING else "")


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return (
        " ".join(str(error.args[0] if isinstance(error, KeyError) and error.args else error).split())
        or type(error).__name__
    )


def main() -> None:
    """Run the command in `sys.argv`. An expected error prints one line and exits with status 1."""
    logger = logging.getLogger("gensim_mmfuse")
    logger.handlers = [_MessageHandler(console=console)]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape the characters that its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="mmfuse")
    except (ValueError, OSError, EOFError, KeyError, ImportError, MemoryError) as error:
        if os.environ.get("MMFUSE_TRACEBACK"):
            raise
        print(f"mmfuse: {_format_error(error)}", file=sys.stderr)
        sys.exit(1)
