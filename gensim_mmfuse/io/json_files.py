"""JSON files, with errors that name them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gensim_mmfuse.io.streams import open_input
from gensim_mmfuse.utils.types import FilePath


def is_json(path: FilePath) -> bool:
    """Return whether a file starts like JSON. A pipe is judged by its suffix, since reading would consume it."""
    local_path = Path(path).expanduser()
    if local_path.is_fifo() or local_path.is_char_device():
        return ".json" in local_path.suffixes
    with open_input(path) as stream:
        return stream.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))


def read_json[Result](
    path: FilePath,
    description: str,
    convert: Callable[[Any], Result],
    object_hook: Callable[[dict[str, Any]], object] | None = None,
) -> Result:
    """Parse a JSON file and return `convert(content)`.

    Parameters
    ----------
    path : path-like
        A UTF-8 file, which may be compressed.
    description : str
        The expected content, for the `ValueError` that replaces any error of `convert`.
    convert : callable
        Takes the parsed content.
    object_hook : callable, optional
        Replaces each object as soon as it is parsed, to save memory.
    """
    try:
        with open_input(path) as stream:
            content = json.loads(stream.read().decode("utf-8-sig"), object_hook=object_hook)
        return convert(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
    except KeyError as error:
        raise ValueError(f"{path} is not {description}: {error} is missing") from error
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not {description} ({error})") from error
