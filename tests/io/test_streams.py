"""Inputs that are streams, and the replacement of existing outputs."""

import errno
import gzip
import io
import os
import tempfile
import threading
from pathlib import Path

import pytest

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.io.streams import check_writable, open_atomic_output
from tests.helpers import run_python
from tests.io.assertions import assert_same_model

FILE_NAMES = ["a.kv", "a.txt", "a.bin", "a.npz", "a.safetensors", "a.zip", "a.kv.gz", "a.txt.zst"]


def write_bytes(path, content, append=False):
    with open_atomic_output(path, append=append) as stream:
        stream.write(content)


@pytest.fixture
def existing_path(tmp_path):
    (tmp_path / "output").write_bytes(b"old content")
    return tmp_path / "output"


@pytest.mark.parametrize("name", FILE_NAMES)
def test_load_vectors_reads_fifo(model, tmp_path, name):
    model.export(tmp_path / name)
    os.mkfifo(fifo := tmp_path / f"fifo-{name}")
    threading.Thread(target=fifo.write_bytes, args=[(tmp_path / name).read_bytes()], daemon=True).start()
    assert_same_model(load_vectors(fifo), model)


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("buffering", [0, -1])
def test_load_vectors_reads_file_object_and_leaves_it_open(model, tmp_path, name, buffering):
    model.export(tmp_path / name)
    with (tmp_path / name).open("rb", buffering) as file:
        assert_same_model(load_vectors(file), model)
        assert not file.closed


def test_loaders_read_file_object_from_its_position(model, tmp_path):
    buffer = io.BytesIO()
    buffer.write(b"preamble")
    model.save(buffer)
    buffer.seek(len(b"preamble"))
    assert_same_model(MultimodalKeyedVectors.load(buffer), model)
    model.export(tmp_path / "a.txt.gz")
    for mode in "rb", "rt":
        with gzip.open(tmp_path / "a.txt.gz", mode) as file:
            assert_same_model(MultimodalKeyedVectors.load_word2vec_format(file), model)


def test_load_vectors_rejects_partly_read_text_file(model, tmp_path):
    model.export(tmp_path / "a.txt")
    with (tmp_path / "a.txt").open() as file:
        file.readline()  # buffers further rows, which its binary buffer no longer has
        with pytest.raises(ValueError, match="binary mode"):
            load_vectors(file)


@pytest.mark.parametrize("name", ["a.bin.zst", "a.bin.gz", "a.txt.xz", "a.bin.bz2", "a.npz", "a.bin.zip"])
def test_load_vectors_detects_flipped_bit_in_archive(model, tmp_path, name):
    model.export(path := tmp_path / name)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)
    with pytest.raises((OSError, ValueError, EOFError), match=name):
        load_vectors(path)


def test_output_preserves_mode_and_symbolic_link(existing_path, tmp_path):
    existing_path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(existing_path)
    write_bytes(link, b"new")
    assert link.is_symlink()
    assert (existing_path.stat().st_mode & 0o777, existing_path.read_bytes()) == (0o640, b"new")


@pytest.mark.skipif(os.geteuid() != 0, reason="chown requires root")
def test_output_preserves_owner(existing_path):
    os.chown(existing_path, 4321, 4322)
    write_bytes(existing_path, b"new")
    assert (existing_path.stat().st_uid, existing_path.stat().st_gid) == (4321, 4322)


@pytest.mark.parametrize(("append", "expected"), [(False, b"new"), (True, b"old contentnew")])
def test_output_updates_every_hard_link(existing_path, tmp_path, append, expected):
    (tmp_path / "link").hardlink_to(existing_path)
    write_bytes(existing_path, b"new", append)
    assert (tmp_path / "link").read_bytes() == existing_path.read_bytes() == expected
    assert len(list(tmp_path.iterdir())) == 2


def test_output_keeps_hard_linked_file_after_error(existing_path, tmp_path):
    (tmp_path / "link").hardlink_to(existing_path)
    with pytest.raises(KeyboardInterrupt), open_atomic_output(existing_path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert existing_path.read_bytes() == b"old content"


def test_output_never_overwrites_mapped_file_in_place(model, tmp_path, caplog):
    model.save(path := tmp_path / "model.kv")
    (tmp_path / "link").hardlink_to(path)
    mapped = load_vectors(path, mmap="r")
    mapped.subset(["w1"]).save(path)
    assert_same_model(mapped, model)
    assert len(load_vectors(path)) == 1
    assert "other hard links keep the old content" in caplog.text


def test_output_reaches_open_temporary_file_repeatedly(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path, buffering=0) as file:
        for content in b"first content", b"second":
            write_bytes(file.name, content)
            file.seek(0)
            assert file.read() == content


def test_output_leaves_old_content_to_open_reader(existing_path):
    with existing_path.open("rb") as reader:
        write_bytes(existing_path, b"new")
        assert reader.read() == b"old content"


def test_output_to_descriptor_path_appends(existing_path):
    with existing_path.open("ab") as file:
        write_bytes(f"/dev/fd/{file.fileno()}", b", new")
    assert existing_path.read_bytes() == b"old content, new"


@pytest.mark.parametrize("is_directory_read_only", [False, True])
def test_output_is_written_in_place_if_rename_fails(existing_path, monkeypatch, is_directory_read_only):
    """Root ignores permissions, so the errors of a read-only directory and of a mount point are simulated."""
    touch = Path.touch

    def touch_outside_directory(path, *arguments, **keywords):
        if is_directory_read_only and path.parent == existing_path.parent:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        touch(path, *arguments, **keywords)

    def fail_rename(*_):
        raise OSError(errno.EXDEV if is_directory_read_only else errno.EBUSY, "cannot rename")

    monkeypatch.setattr(Path, "touch", touch_outside_directory)
    monkeypatch.setattr(Path, "replace", fail_rename)
    write_bytes(existing_path, b"new")
    assert existing_path.read_bytes() == b"new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_check_writable_rejects_input_under_any_name(existing_path, tmp_path, model):
    (tmp_path / "hard").hardlink_to(existing_path)
    (tmp_path / "symbolic").symlink_to(existing_path)
    names = [existing_path, tmp_path / "hard", [None, str(tmp_path / "symbolic")], tmp_path, f"images:{tmp_path}"]
    for name in names:
        with pytest.raises(ValueError, match=r"cannot write .*output: it is .*input"):
            check_writable(existing_path, inputs=[model, name])
    check_writable(tmp_path / "new", inputs=names)
    model.save(tmp_path / "previous.kv")
    check_writable(tmp_path / "previous.kv", inputs=[*names, "hf:a/b", "x" * 5000])


@pytest.mark.slow
def test_output_is_complete_after_kill_or_full_disk(tmp_path):
    """A file size limit simulates a full disk: it fails the write at a chosen offset."""
    code = """
        import os, resource, signal, sys, time
        from pathlib import Path
        from tests.helpers import build_model, make_gaussian_rows
        from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
        old, new = (build_model(MultimodalKeyedVectors, make_gaussian_rows(rows, 50, rows)) for rows in (100, 3000))
        for method in "save", "save_word2vec_format":
            path = Path(sys.argv[1], method)
            getattr(new, method)(path)
            size = path.stat().st_size
            outcomes = set()
            for trial in range(30):
                getattr(old, method)(path)
                if not (child := os.fork()):
                    if trial < 10:
                        resource.setrlimit(resource.RLIMIT_FSIZE, (size * trial // 10,) * 2)
                    try:
                        getattr(new, method)(path)
                    except OSError as error:
                        os._exit(7 if error.filename == str(path) else 1)
                    os._exit(0)
                if 10 <= trial < 29:
                    time.sleep((trial - 10) ** 2 / 8000)
                    os.kill(child, signal.SIGKILL)
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                actual = load_vectors(path)
                assert (actual.vectors == (old if len(actual) == 100 else new).vectors).all()
                if trial < 10:
                    assert (status, len(actual)) == (7, 100)
                    assert not list(path.parent.glob(f".partial*{method}"))
                outcomes.add(len(actual))
            assert outcomes == {100, 3000}
    """
    run_python(code, tmp_path)
