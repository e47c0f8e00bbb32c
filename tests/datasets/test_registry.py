"""Named data sets: checksums, downloads and conversions."""

import functools
import hashlib
import http.server
import json
import threading

import pytest

from gensim_mmfuse.datasets import conversions, registry


@pytest.fixture
def register_dataset(monkeypatch, tmp_path):
    """Return a function that serves `content` on a local port, and registers it as the data set `name`."""
    served_directory = tmp_path / "served"
    served_directory.mkdir()
    monkeypatch.setenv("MMFUSE_CACHE", str(tmp_path / "cache"))

    def register(name, content, expected_content, conversion=None):
        if content is not None:
            (served_directory / name).write_bytes(content)
        sha256 = hashlib.sha256(expected_content).hexdigest()
        dataset = registry.Dataset(f"some/{name}.txt", name, sha256, "its authors", "Its terms", conversion)
        monkeypatch.setitem(registry.DATA_SETS, name, dataset)
        return served_directory / name

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served_directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(registry, "HOST", f"http://127.0.0.1:{server.server_port}")
        yield register
        server.shutdown()


def test_pinned_checksums_match_data(data_directory):
    for dataset in registry.DATA_SETS.values():
        assert hashlib.sha256((data_directory / dataset.path).read_bytes()).hexdigest() == dataset.sha256


def test_download_logs_terms_and_is_cached(register_dataset, caplog):
    served_path = register_dataset("good", b"a b 1\n", b"a b 1\n")
    registry.locate_dataset("good").write_bytes(b"corrupt")
    assert "by its authors. Its terms" in caplog.text
    assert registry.locate_dataset("good").read_bytes() == b"a b 1\n"
    served_path.unlink()
    assert registry.locate_dataset("good").read_bytes() == b"a b 1\n"


def test_download_is_converted_before_its_checksum_is_verified(register_dataset):
    register_dataset("reviews", b'1 "good" film\r\n', b'label\ttext\n1\t"good" film\n', conversions.SST2)
    assert registry.read_dataset_rows("reviews") == [["1", '"good" film']]


def test_failed_download_says_how_to_supply_file(register_dataset):
    register_dataset("changed", b"a b 2\n", b"a b 1\n")
    register_dataset("missing", None, b"a b 1\n")
    register_dataset("invalid", b"9 what ?\n", b"", conversions.TREC)
    with pytest.raises(ValueError, match=r"SHA256.* some/changed.txt .*MMFUSE_DATA"):
        registry.locate_dataset("changed")
    with pytest.raises(OSError, match=r"cannot download missing .* MMFUSE_DATA"):
        registry.locate_dataset("missing")
    with pytest.raises(ValueError, match=r"MMFUSE_DATA.* header 'label text'"):
        registry.locate_dataset("invalid")


def test_read_dataset_rows_rejects_other_columns(monkeypatch, tmp_path):
    monkeypatch.setenv("MMFUSE_DATA", str(tmp_path))
    (tmp_path / "downstream").mkdir()
    (tmp_path / "downstream/trec-test.tsv").write_text("label\ttext\nLOC where ?\n")
    with pytest.raises(ValueError, match=r"trec-test.tsv, line 2: expected .*'label text'"):
        registry.read_dataset_rows("trec-test")


@pytest.mark.parametrize(
    ("conversion", "content", "expected_row"),
    [
        (conversions.CODA, json.dumps({"sea cow": [0.12345678, 0]}).encode(), "sea cow\t0.123457\t0.000000"),
        (conversions.THINGS, b"word;uniqueID;meanSize\nsea cow;sea cow;300.5\n", "sea cow\t300.50\tsea_cow"),
        (conversions.CARD, b"Sea_cow\tC#\t0.10\n", "Sea_cow\tC#\t0.10"),
        (conversions.SIMLEX, "\ufeffWord 1 Word 2 Score\r\nbär\tkuh\t2\r\n".encode(), "bär\tkuh\t2"),
        (conversions.STSB, b"a,b,1\r\n" * 250 + b'"A, ""b""",C.,3.0\r\n', 'A, "b"\tC.\t3.0'),
        (conversions.TREC, b"4 Which sea\xf0cow ?\n", "LOC\tWhich sea cow ?"),
    ],
    ids=["coda", "things", "card", "simlex", "stsb", "trec"],
)
def test_convert_gives_header_and_rows(conversion, content, expected_row):
    assert conversion.convert(content).decode() == "\t".join(conversion.header) + f"\n{expected_row}\n"
