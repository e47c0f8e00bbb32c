"""A `.zip` archive with one vector file."""

import time
import zipfile
from pathlib import Path, PurePosixPath

from gensim_mmfuse.io.formats import registry
from gensim_mmfuse.io.formats.base import (
    ExportableModel,
    InputFile,
    ReadConfig,
    ReadResult,
    open_archive_output,
    open_input_file,
)
from gensim_mmfuse.io.formats.registry import Format
from gensim_mmfuse.io.streams import ZIP_SIGNATURE, check_writable, split_compression_suffix
from gensim_mmfuse.utils.types import FilePath

_DOCUMENTATION_PREFIXES = ("readme", "license", "licence", "copying", "notice", "citation")
_IGNORED_SUFFIXES = (".json", ".md", ".pdf", ".html", ".zip")
_IGNORED_NAMES = ("__macosx", "thumbs.db", "desktop.ini")
_MEMBER_SUFFIXES = {".kv": Format.native, ".bin": Format.binary, ".txt": Format.text, ".vec": Format.text}
_MAX_LISTED_MEMBERS = 8


def matches(input_file: InputFile) -> bool:
    """Return whether the file is a zip archive."""
    return input_file.prefix.startswith(ZIP_SIGNATURE)


def _may_hold_vectors(member: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(member.filename.lower())
    is_hidden = any(part.startswith(".") or part in _IGNORED_NAMES for part in path.parts)
    is_documentation = path.name.startswith(_DOCUMENTATION_PREFIXES) or path.suffix in _IGNORED_SUFFIXES
    return not (member.is_dir() or is_hidden or is_documentation)


def _select_member(name: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = archive.infolist()
    candidates = list(filter(_may_hold_vectors, members))
    if len(members) == 1 and not members[0].filename.endswith(".zip"):
        return members[0]
    if len(candidates) != 1:
        listed = ", ".join(member.filename for member in (candidates or members)[:_MAX_LISTED_MEMBERS])
        raise ValueError(
            f"{name}: expected one vector file in the archive, got {len(candidates)} ({listed}); "
            "extract one, or pass the result of ZipFile.open"
        )
    return candidates[0]


def read(input_file: InputFile, config: ReadConfig) -> ReadResult:
    """Read the only member that is neither hidden nor documentation, without extracting it."""
    try:
        with input_file.open_seekable() as path, zipfile.ZipFile(path) as archive:
            member = _select_member(input_file.name, archive)
            if member.flag_bits & 1:
                raise ValueError(f"cannot load {input_file.name}: it is encrypted")
            with (
                archive.open(member) as stream,
                open_input_file(stream, f"{input_file.name}/{member.filename}") as member_file,
            ):
                return registry.read_vectors(member_file, config)
    except (zipfile.BadZipFile, NotImplementedError) as error:  # the latter for an unknown compression method
        raise ValueError(f"cannot load {input_file.name}: {error}") from error


def get_member(path: FilePath) -> tuple[str, Format]:
    """Return the name and format of the member: `a.bin.zip` holds `a.bin`, and `a.zip` holds `a.txt`."""
    stem = Path(split_compression_suffix(path)[0]).stem
    if (member_format := _MEMBER_SUFFIXES.get(Path(stem).suffix.lower())) is not None:
        return stem, member_format
    if registry.infer_format(Path(path).with_name(f"-{stem}")) != Format.native:
        raise ValueError(f"cannot write {path}: the member's suffix must be one of {', '.join(_MEMBER_SUFFIXES)}")
    return f"{stem}.txt", Format.text


def check_output(path: FilePath, *, inputs: list[object]) -> None:
    """Check the member's suffix, and apply `check_writable`."""
    get_member(path)
    check_writable(path, inputs=inputs)


def write(model: ExportableModel, path: FilePath) -> None:
    """Write a deflated archive with the member `get_member(path)`."""
    name, member_format = get_member(path)
    member = zipfile.ZipInfo(name, time.localtime()[:6])
    member.compress_type = zipfile.ZIP_DEFLATED
    member.external_attr = 0o644 << 16
    with open_archive_output(path) as archive, archive.open(member, "w", force_zip64=True) as stream:
        if member_format == Format.native:
            model.save(stream)
        else:
            model.save_word2vec_format(stream, binary=member_format == Format.binary, write_header=True)
