"""Reading corpus files, directories and streams."""

import gzip
import io
import itertools
import os

import pytest

from gensim_mmfuse.skipgram import TextFiles, text_files

TEXT = "Otters swim.\nHerons wade\n"
SENTENCES = [["otters", "swim"], ["herons", "wade"]]


def test_text_files_tokenizes_compressed_wikiextractor_output(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress('\ufeff<doc id="1">\r\nA "Horse", हिन्दी!\r\n</doc>\n'.encode()))
    assert list(TextFiles(tmp_path)) == [["a", "horse", "हिन्दी"]]


@pytest.mark.parametrize("terminator", ["\n", "\r\n", "\r"])
def test_text_files_accepts_every_line_terminator(tmp_path, terminator):
    path = tmp_path / "corpus.txt"
    path.write_text(TEXT, "utf-8-sig", newline=terminator)
    assert list(TextFiles(path)) == SENTENCES
    assert list(TextFiles(path, tokenized=True)) == [["Otters", "swim."], ["Herons", "wade"]]


def test_text_files_splits_long_line_between_words(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_MAX_CHUNK_LENGTH", 16)
    path = tmp_path / "long.txt"
    path.write_text(line := "Éé, words " * 20, encoding="utf-8")
    assert list(itertools.chain(*TextFiles(path, tokenized=True))) == line.split()
    path.write_text("x" * 40)
    with pytest.raises(ValueError, match="line 1: no space in 16 characters"):
        list(TextFiles(path))


@pytest.mark.parametrize(("content", "line_number"), [(b"fine\rcaf\xe9\n", 2), (TEXT.encode("utf-16"), 1)])
def test_text_files_reports_line_that_is_not_utf8(tmp_path, content, line_number):
    (tmp_path / "corpus.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"corpus\.txt, line {line_number}: not UTF-8"):
        list(TextFiles(tmp_path))


def test_text_files_skips_hidden_and_system_files_below_directory(tmp_path):
    directory = tmp_path / ".hidden-parent/corpus"
    for name in "a/b.txt", ".DS_Store", ".git/HEAD", "a/.ipynb_checkpoints/b.txt", "Thumbs.db", "model.kv.checkpoint":
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(TEXT)
    assert list(TextFiles(directory)) == SENTENCES
    assert list(TextFiles(directory / ".git/HEAD")) == SENTENCES


def test_text_files_follows_links_but_not_cycles(tmp_path):
    for name in "corpus", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/part.txt").write_text(TEXT)
    (tmp_path / "corpus/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "corpus/cycle").symlink_to(tmp_path / "corpus")
    assert list(TextFiles(tmp_path / "corpus")) == SENTENCES
    (tmp_path / "corpus/broken.txt").symlink_to(tmp_path / "missing.txt")
    with pytest.raises(FileNotFoundError, match=r"broken\.txt"):
        TextFiles(tmp_path / "corpus")


@pytest.mark.parametrize("mode", ["path", "rb", "r"])
def test_text_files_reads_pipe_once(mode):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, TEXT.encode())
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "r" if mode == "r" else "rb") as pipe:
        sentences = TextFiles(f"/dev/fd/{read_descriptor}" if mode == "path" else pipe)
        assert list(sentences) == SENTENCES
        with pytest.raises(ValueError, match="already read"):
            list(sentences)


def test_text_files_leaves_file_object_open():
    stream = io.BytesIO(TEXT.encode())
    assert list(TextFiles(stream)) == SENTENCES
    assert not stream.closed
