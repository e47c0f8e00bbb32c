"""Reading and writing word2vec, GloVe and fastText text files."""

import gzip
import pickle
import tracemalloc

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.io.word2vec import reader, row_parser
from tests.helpers import build_model, make_gaussian_rows

load_word2vec_format = MultimodalKeyedVectors.load_word2vec_format
ROWS = {"ibis": [1.5, -2], "vole": [0, 3]}


def pack_floats(*values):
    return np.array(values, "<f4").tobytes()


def get_vectors(model):
    return dict(zip(model.index_to_key, model.vectors.tolist(), strict=True))


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_file(text, name="vectors.txt"):
        (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return directory / name

    return write_file


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("2 2\nibis 1.5 -2\nvole 0 3\n", {}, ROWS),
        ("2 2\r\nibis 1.5 -2 \r\nvole 0 3 ", {}, ROWS),
        ("\ufeff2 2\n\nibis  1.5   -2\n \nvole +0. .3E1\n\n", {}, ROWS),
        ("\ufeffibis 1.5 -2\nvole 0 3", {"no_header": True}, ROWS),
        ("ibis\t1.5\t-2\nvole\t0\t3\n", {"no_header": True}, ROWS),
        ("ibis\t1.5 -2\nvole\t0 3\n", {"no_header": True}, ROWS),
        ("3 2\nibis 1.5 -2\nibis 7 7\nvole 0 3\n", {}, ROWS),
        (b"2 2\nibis " + pack_floats(1.5, -2) + b"vole " + pack_floats(0, 3), {"binary": True}, ROWS),
        (b"2 2\nibis " + pack_floats(1.5, -2) + b"\nvole " + pack_floats(0, 3) + b"\n", {"binary": True}, ROWS),
        ("4 1\n\xa0 1\n\x85 2\n\t 3\na\xa0b 4\n", {}, {"\xa0": [1], "\x85": [2], "\t": [3], "a\xa0b": [4]}),
        ("2 2\nsnow  goose 1 2\n. . . 3 4\n", {}, {"snow  goose": [1, 2], ". . .": [3, 4]}),
        ("3 1\nnan 1\nnull 2\n7 3\n", {}, {"nan": [1], "null": [2], "7": [3]}),
        ("2 2\n 1 2\nx inf 1_0\n", {}, {"": [1, 2], "x": [np.inf, 10]}),
        ("0 5\n", {}, {}),
        ("ibis\tinf\t2\nvole\t0\t3\n", {"no_header": True}, {"ibis": [np.inf, 2], "vole": [0, 3]}),
        ("2 2\ribis 1.5 -2\rvole 0 3\r", {}, ROWS),
        ("ibis\t1.5\t-2\r\rvole\t0\t3\n", {"no_header": True}, ROWS),
        ("2 2\r\r\nibis 1.5 -2\r\r\nvole 0 3", {}, ROWS),
        ("2 1\na\rb 1\n#c 2\n", {}, {"a\rb": [1], "#c": [2]}),
        ("17 0.5 2\n4 0 3\n", {"no_header": True}, {"17": [0.5, 2], "4": [0, 3]}),
    ],
)
def test_loaders_read_format_variants(write_file, text, options, expected):
    assert (
        get_vectors(load_vectors(write_file(text)))
        == get_vectors(load_word2vec_format(write_file(text), **options))
        == expected
    )


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("2 3\nibis 1 2 3\nvole 7", ValueError, "line 3: has 1 value, 3 expected"),
        ("2 3\nvole 7\nibis 1 2 3\n", ValueError, "line 2: has 1 value, 3 expected"),
        ("2 2\nibis 1 2\n\nroute 66 1 2\n", ValueError, "line 4: has 3 values, 2 expected.*'route 66'.*spaces_in_keys"),
        ("2 2\nibis 1,5 2,5\nvole 1 2\n", ValueError, "line 2: '2,5' is not a number"),
        ("5 2\nibis 1 2\nvole 3 4\n", EOFError, "declares 5 vectors, but the file has 2"),
        (b"2 1\nibis 1\nv\xf6le 2\n", UnicodeDecodeError, "line 3"),
        ("<html>\n<b>Not found</b>\n", ValueError, "not a vector file: it begins b'<html>"),
        ("ibis,1,2\nvole,3,4\n", ValueError, "separated by spaces or tabs"),
        ("", ValueError, "empty"),
        ("2 2\ribis 1 2\rvole 7\r", ValueError, "line 3: has 1 value"),
        ("3 2\nmink 0 0\nibis 1 2\rvole 3 4\n", ValueError, "line 3: has a carriage return"),
        ("2 2\nmink 0 0\nibis 1 2vole 3 4\n", ValueError, "line 3: has two rows"),
        (gzip.compress(b"1 1\nibis 1\n", mtime=0), ValueError, "compression goes by suffix"),
        ("1 99999999999\nibis 1\n", ValueError, "outside the limits"),
        ("99999999999999 1\nibis 1\n", ValueError, "outside the limits"),
        ("1 1\n" + "x" * 200_000, ValueError, "line 2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_loaders_report_file_and_cause(write_file, text, error, message):
    for load in load_vectors, load_word2vec_format:
        with pytest.raises(error, match=message) as error_info:
            load(write_file(text))
        assert "vectors.txt" in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("ibis 1 2\nvole 3 4\n", {}, "no_header=True"),
        ("2 2\nibis 1 2\nvole 3 4\n", {"no_header": True}, "no_header=False"),
        ("2 2\nibis 1.0 2.0\nvole 3.0 4.0\n", {"binary": True}, "is a text file"),
        (b"1 2\nibis " + pack_floats(1, 2), {}, "binary=True"),
        (pickle.dumps(KeyedVectors(2)), {}, "saved model: open it with load"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_load_word2vec_format_names_missing_option(write_file, text, options, message):
    with pytest.raises(ValueError, match=message):
        load_word2vec_format(write_file(text), **options)


def test_load_vectors_accepts_numeric_key_suffix_with_spaces_in_keys(write_file):
    assert get_vectors(load_vectors(write_file("1 2\nroute 66 1 2\n"), spaces_in_keys=True)) == {"route 66": [1, 2]}


def test_loaders_warn_of_surplus_rows_and_duplicates(write_file, caplog):
    path = write_file("1 1\nibis 1\nvole 2\nibis 3\n")
    assert get_vectors(load_word2vec_format(path)) == {"ibis": [1]}
    assert "more than the 1 vectors" in caplog.text
    assert get_vectors(load_vectors(path)) == {"ibis": [1], "vole": [2]}
    assert "duplicate key, such as 'ibis'" in caplog.text


def test_load_vectors_names_truncated_file(write_file):
    with pytest.raises(EOFError, match=r"cut\.bin: the file ends within record 2"):
        load_vectors(write_file(b"2 2\nibis " + pack_floats(1, 2) + b"vole " + pack_floats(1), "cut.bin"))
    with pytest.raises(EOFError, match=r"cut\.gz"):
        load_vectors(write_file(gzip.compress(b"ibis 1 2\n" * 99)[:-12], "cut.gz"))


@pytest.mark.parametrize("name", ["big.txt", "big.txt.gz"])
@pytest.mark.slow
def test_load_vectors_allocates_independently_of_header(write_file, name):
    text = b"2000000000 60000\nibis" + b" 1" * 60_000 + b"\n" * 100_000
    path = write_file(gzip.compress(text) if name.endswith("gz") else text, name)
    load_vectors(write_file("ibis 1 2"))  # compile first
    tracemalloc.start()
    with pytest.raises(EOFError, match="vectors, but the file has 1"):
        load_vectors(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
@pytest.mark.slow
def test_save_word2vec_format_interoperates_with_gensim(tmp_path, monkeypatch, model, gensim_model, binary, suffix):
    monkeypatch.setattr(row_parser, "_CHUNK_SIZE", 1000)
    monkeypatch.setattr(reader, "_SAMPLE_SIZE", 700)
    paths = [str(tmp_path / f"{name}{suffix}") for name in ("mmfuse", "gensim")]
    for source, path in zip((model, gensim_model), paths, strict=True):
        source.expandos["count"] = np.arange(500) % 7
        source.save_word2vec_format(path, tmp_path.joinpath("counts").as_posix(), binary, prefix="é")
    expected = KeyedVectors.load_word2vec_format(paths[1], binary=binary)
    for actual in KeyedVectors.load_word2vec_format(paths[0], binary=binary), load_vectors(paths[1]):
        assert list(get_vectors(actual).items()) == list(get_vectors(expected).items())
        assert (actual.expandos["count"] == expected.expandos["count"]).all()
    assert load_word2vec_format(paths[0], tmp_path / "counts", binary).get_vecattr("éw13", "count") == 6
    assert load_vectors(paths[0], limit=30).index_to_key == expected.index_to_key[:30]
    assert get_vectors(load_vectors(paths[0], words=["éw499", "no"])) == {"éw499": expected["éw499"].tolist()}


def test_save_word2vec_format_appends(tmp_path, model):
    model.save_word2vec_format(tmp_path / "all", total_vec=1000)
    model.save_word2vec_format(tmp_path / "all", write_header=False, prefix="*", append=True)
    assert KeyedVectors.load_word2vec_format(tmp_path / "all").index_to_key[499:501] == ["w499", "*w0"]


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_save_word2vec_format_round_trips_other_dtypes(tmp_path, dtype):
    model = build_model(MultimodalKeyedVectors, make_gaussian_rows(50, 9, dtype=dtype))
    model.save_word2vec_format(tmp_path / "out")
    np.testing.assert_array_equal(
        load_word2vec_format(tmp_path / "out", datatype=dtype).vectors, model.vectors, strict=True
    )


@pytest.mark.parametrize("key", ["snow goose", "two\nlines"])
def test_save_word2vec_format_rejects_separator_in_key(tmp_path, model, key):
    model[key] = model["w1"]
    with pytest.raises(ValueError, match="use save") as error_info:
        model.save_word2vec_format(tmp_path / "out")
    assert repr(key) in str(error_info.value)
    assert not list(tmp_path.iterdir())


FRAGMENTS = st.sampled_from(
    [b" ", b" ", b"\n", b"\r", b"\t", b"-", b".", b"e", b"0", b"1", b"2 2\n", b"9" * 25, b"a", b"\xff", b"\0"]
)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.sampled_from([b"", b"2 2\n", b"2 1\na "]), st.lists(FRAGMENTS, max_size=25))
def test_load_vectors_loads_or_rejects_fuzzed_file(write_file, start, parts):
    path = write_file(start + b"".join(parts))
    try:
        model = load_vectors(path)
    except (ValueError, EOFError) as error:
        assert "vectors.txt" in str(error)
    else:
        assert model.vectors.shape == (len(model.key_to_index), model.vector_size)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('the\t1\r\n","\t2\r\n""""\t3\r\n"so"\t4\r\n', ["the", ",", '"', '"so"']),
        ('"the" 1\n"sea otter" 2\n', ["the", "sea otter"]),
        ('the 1\n"," 2\n', ["the", '","']),
        ('2 1\n"the" 1\n"of" 2\n', ['"the"', '"of"']),
    ],
)
def test_load_vectors_unquotes_keys_only_in_table_exports(write_file, text, expected):
    assert load_vectors(write_file(text)).index_to_key == expected


def test_load_vectors_rejects_rows_without_keys(write_file):
    with pytest.raises(ValueError, match="values but no keys"):
        load_vectors(write_file("0.5\t1.5\t2\n-1e-05\t3\t4\n"))


def test_load_word2vec_format_reads_counts_with_cr_terminators(write_file):
    model = load_word2vec_format(write_file("2 1\nibis 1\nvole 2\n"), write_file("ibis 9\rvole 4\r", "counts.txt"))
    assert model.expandos["count"].tolist() == [9, 4]


def test_int8_model_exchanges_decoded_values(tmp_path, model, write_file):
    quantized = model.convert(dtype="int8")
    quantized.intersect_word2vec_format(write_file("1 24\nw3" + " 50" * 24))
    quantized.save_word2vec_format(tmp_path / "out.txt")
    expected = model.vectors.copy()
    expected[3] = 50
    np.testing.assert_allclose(KeyedVectors.load_word2vec_format(tmp_path / "out.txt").vectors, expected, atol=0.02)


def test_save_word2vec_format_joins_blocks(model, gensim_model, tmp_path, monkeypatch):
    monkeypatch.setattr("gensim_mmfuse.io.word2vec.writer._VALUES_PER_BLOCK", 1001)
    model.save_word2vec_format(tmp_path / "model.txt")
    actual = KeyedVectors.load_word2vec_format(tmp_path / "model.txt")
    assert actual.index_to_key == gensim_model.index_to_key
    assert np.array_equal(actual.vectors, gensim_model.vectors)
