"""Finding image files."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gensim_mmfuse.io.formats.registry import IMAGE_SUFFIXES
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.utils.vocabulary import normalize_key

_COCO_STEM = re.compile(r"(?:coco_\w+_)?([0-9]{12})")


def is_hidden(name: str) -> bool:
    """Return whether `name` is that of a hidden file or of macOS archive metadata."""
    return name.startswith(".") or name == "__MACOSX"


def is_image_name(name: str) -> bool:
    """Return whether `name` has an image suffix and is not hidden."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(name)


def get_image_id(name: str) -> str:
    """Return the normalized file name without directory and image suffix. For a COCO file name, return its number."""
    file_name = name.replace("\\", "/").rpartition("/")[2]
    stem = normalize_key(file_name.rpartition(".")[0] if is_image_name(file_name) else file_name)
    return str(int(match[1])) if (match := _COCO_STEM.fullmatch(stem)) else stem


def walk_images(root: FilePath) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` that has images, and their names. Follow links and skip hidden entries."""

    def visit_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[tuple[Path, list[str]]]:
        if (resolved := directory.resolve()) in ancestors:
            return
        with os.scandir(directory) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_hidden(entry.name))
        if names := [name for name, is_directory in entries if not is_directory and is_image_name(name)]:
            yield directory, names
        for name, is_directory in entries:
            if is_directory:
                yield from visit_directory(directory / name, ancestors | {resolved})

    return visit_directory(Path(root).expanduser(), frozenset())


class ImageDirectory:
    """An index of the images under `root`, by relative path, file name, file name without suffix, and COCO number."""

    def __init__(self, root: FilePath) -> None:
        self._root = Path(root).expanduser()
        self._name_to_paths: dict[str, list[str]] = collections.defaultdict(list)
        for directory, names in walk_images(root):
            for name in names:
                for key in {normalize_key(name), normalize_key(name.rpartition(".")[0]), get_image_id(name)}:
                    self._name_to_paths[key].append(os.fspath(directory / name))

    def find_image(self, name: str, location: str) -> str:
        """Return the path of the image `name`. Errors begin with `location`, where the name was read."""
        if is_image_name(Path(name).name) and (self._root / name).is_file():
            return os.fspath(self._root / name)
        paths = self._name_to_paths.get(normalize_key(name), [])
        if len(paths) != 1:
            cause = f"could be {paths[0]} or {paths[1]}" if paths else f"is not in {self._root}"
            raise ValueError(f"{location}: the image {name!r} {cause}")
        return paths[0]
