"""Assigning images to words: a directory for each word, ImageNet synsets, a manifest, or a single image."""

import collections
import hashlib
import heapq
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gensim_mmfuse.io.tables import read_table
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.utils.vocabulary import lowercase_key, normalize_key
from gensim_mmfuse.vision.imagenet import get_synset_words
from gensim_mmfuse.vision.images import is_image_name, walk_images

logger = logging.getLogger(__name__)

_SYNSET = re.compile(r"n\d{8}(?![^\W_])")
_DATE = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")
_MONTH_OR_DAY = re.compile(r"\d\d?")
_CONTAINER_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing", "images"}
_WORD_COLUMNS = ("word", "label", "name", "class", "category")
_PATH_COLUMNS = ("path", "image", "file", "filename", "imagepath")

type _PathParts = tuple[str, ...]


class ImageGroup(NamedTuple):
    """Words that have the same images, such as the lemmas of a synset."""

    words: list[str]
    paths: list[str]


def _remove_dates(parts: _PathParts) -> _PathParts:
    """Remove directories such as `2020`, `2020-05-17` and `2020/05` from a path, unless it has no others."""
    selected = []
    is_date = False
    for part in parts:
        is_date = bool(_DATE.fullmatch(part) or (is_date and _MONTH_OR_DAY.fullmatch(part)))
        if not is_date:
            selected.append(part)
    return tuple(selected) or parts


def _find_synset(*names: str) -> str | None:
    return next((match[0] for name in names if (match := _SYNSET.match(name))), None)


def _is_container(name: str) -> bool:
    return name.lower() in _CONTAINER_NAMES


def _assign_words(root: Path, directories: list[Path]) -> dict[Path, str]:
    """Return the word of each of the image `directories` under `root`."""
    relative_parts = {directory: directory.relative_to(root).parts for directory in directories if directory != root}
    if not relative_parts:
        return {root: Path(os.path.abspath(root)).name}  # noqa: PTH100 (a link's own name is the word)
    undated = {directory: _remove_dates(parts) for directory, parts in relative_parts.items()}
    if len({parts[0] for parts in undated.values()}) == 1 and min(map(len, undated.values())) > 1:
        undated = {directory: parts[1:] for directory, parts in undated.items()}  # the top directory of an archive
    subdirectory_names = {parts[1] for parts in undated.values() if len(parts) > 1 and not _is_container(parts[0])}
    subdirectory_names -= _CONTAINER_NAMES
    has_only_containers = all(len(parts) == 1 and _is_container(parts[0]) for parts in undated.values())
    words = {}
    for directory, parts in undated.items():
        if len(parts) > 1 and parts[-1].lower() == "images":
            parts = parts[:-1]
        words[directory] = next((part for part in parts[:-1] if not _is_container(part)), parts[-1])
        if (has_only_containers and _DATE.fullmatch(directory.name)) or (
            _is_container(parts[0]) and len(parts) > 1 and parts[1] in subdirectory_names
        ):
            raise ValueError(
                f"{directory} is ambiguous: {parts[0]!r} could be a word or a data set split. Rename or move the "
                "directory, or list the images in a table of words and paths"
            )
    return words


def _iter_directory(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the word or synset, and the path, of each image under `root`."""
    directories = [directory for directory, _ in walk_images(root)]
    if not directories:
        return
    words = _assign_words(root, directories)
    for directory, names in walk_images(root):
        synset = _find_synset(*reversed(directory.relative_to(root).parts))
        for name in names:
            if label := synset or _find_synset(name) or words.get(directory):
                yield label, os.fspath(directory / name)


def _iter_manifest(manifest: Path) -> Iterator[tuple[str, str]]:
    table = read_table(manifest, {*_WORD_COLUMNS, *_PATH_COLUMNS})
    columns = table.find_columns(_WORD_COLUMNS)[:1] + table.find_columns(_PATH_COLUMNS)[:1]
    if len(columns) < 2:
        text_columns = table.find_columns_by_type(numeric=False)
        path_columns = [column for column in text_columns if any(map(is_image_name, table.get_words(column)))][:1]
        columns = [column for column in text_columns if column not in path_columns][:1] + path_columns
    if len(columns) < 2:
        raise ValueError(f"{table.get_location()}: expected a word and the path of an image")
    for word, path in dict.fromkeys(zip(*map(table.get_words, columns), strict=True)):
        yield word, os.fspath(manifest.parent / Path(path).expanduser())


def _iter_labeled_images(source: Path) -> Iterator[tuple[str, str]]:
    if source.is_dir():
        return _iter_directory(source)
    if is_image_name(source.name):
        source.stat()  # raises FileNotFoundError
        return iter([(_find_synset(source.name) or source.stem, os.fspath(source))])
    return _iter_manifest(source)


def _sample_paths(paths: list[str], max_count: int) -> list[str]:
    """Sample `paths` by a hash of the file name, so that adding one image replaces at most one."""
    return heapq.nsmallest(max_count, paths, key=lambda path: hashlib.sha1(os.fsencode(Path(path).name)).digest())


def find_groups(source: FilePath, max_images: int) -> list[ImageGroup]:
    """Return the words of a directory, manifest or image file, each with at most `max_images` images."""
    spellings: dict[str, str] = {}
    label_to_paths: dict[str, list[str]] = collections.defaultdict(list)
    for label, path in _iter_labeled_images(Path(source).expanduser()):
        # macOS stores file names in NFD, and word vectors use NFC.
        key = spellings.setdefault(normalize_key(label), unicodedata.normalize("NFC", lowercase_key(label)))
        paths = label_to_paths[key]
        paths.append(path)
        if len(paths) > 2 * max_images:
            paths[:] = _sample_paths(paths, max_images)
    word_to_labels = collections.defaultdict(list)
    unknown = []
    for label in sorted(label_to_paths):
        words = get_synset_words().get(label, []) if _SYNSET.fullmatch(label) else [label]
        if not words:
            unknown.append(label)
        for word in words:
            word_to_labels[word].append(label)
    if unknown:
        logger.warning("Skipped %d synsets that are not in ImageNet-21k: %s", len(unknown), ", ".join(unknown[:20]))
    if not word_to_labels:
        raise ValueError(
            f"{source} has no images of known words: expected a directory with a subdirectory for each word or "
            "ImageNet synset, or a table of words and paths"
        )
    labels_to_words = collections.defaultdict(list)
    for word, labels in word_to_labels.items():
        labels_to_words[tuple(labels)].append(word)
    return [
        ImageGroup(words, _sample_paths([path for label in labels for path in label_to_paths[label]], max_images))
        for labels, words in labels_to_words.items()
    ]
