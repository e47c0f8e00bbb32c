"""Pair, category and benchmark files as people save them."""

import gzip
import os
import threading
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gensim_mmfuse.io.json_files import is_json
from gensim_mmfuse.io.word_tables import read_categories, read_pairs, read_words

WORDS = [("null", "nan"), ("true", "vole"), ("ibis", "7")]
SCORES = [1.5, 2, 0.25]


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_content(text):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write_content


@pytest.mark.parametrize(
    "text",
    [
        "null nan 1.5\ntrue vole 2\nibis 7 0.25",
        "null   nan 1,5\n true vole  2\nibis 7 0,25\n",
        "\ufeffnull\tnan\t1.5\r\n\r\ntrue\tvole\t2\r\nibis\t7\t.25\r\n\t\t\r\n",
        "sep=;\nWord 1;Word 2;Score\nnull;nan;1,5\n;;\ntrue;vole;2\nibis;7;0,25\n",
        'My ratings, 2026,,\n,,\na,b,c\n"null","nan","1,5"\ntrue, vole , 2,\nibis,7,"0,25"\r',
        "# comment\n,word1,word2,x\n0,null,nan,1.5\n1,true,vole,2\n2,ibis,7,0.25\n",
        "SD|Score|Word2|Word1\n9|1.5|nan|null\n8|2|vole|true\n7|0.25|7|ibis\n",
        "null nan V 1.5 NONE\ntrue vole V 2 NONE\nibis 7 V 0.25 NONE\n",
        "```csv\n,null,nan,1.5\n,true,vole,2\n,ibis,7,0.25\n```\n",
        "null-n nan-v 1.5\ntrue-j vole-n 2\nibis-n 7-n 0.25\n",
        "PAIR\tSEMANTIC\tVISUAL\nnull#nan\t1.5\t3\ntrue#vole\t2\t1\nibis#7\t0.25\t4\n",
        "<HTML>\n<PRE>\nCUE, TARGET, #G, FSG\nnull, nan, 9, 1.5\ntrue, vole, 9, 2\nibis, 7, 9, .25\n</PRE>\n",
        "word1,word2,score\rnull,nan,1.5\rtrue,vole,2\ribis,7,0.25\r",
        "score,word1,word2\n1.5,null,nan,note\n2,true,vole,note\n0.25,ibis,7,note\n",
        "0,1,2\nnull,nan,1.5\ntrue,vole,2\nibis,7,0.25\n",
        ",0,1,2\n0,null,nan,1.5\n1,true,vole,2\n2,ibis,7,0.25\n",
        '"word1" "word2" "score"\n"1" "null" "nan" 1.5\n"2" "true" "vole" 2\n"3" "ibis" "7" 0.25\n',
        "| word1 | word2 | score |\n|---|:--|--:|\n| null | nan | 1.5 |\n| true | vole | 2 |\n| ibis | 7 | 0.25 |\n",
        'word1,word2,score,"free\ntext"\nnull,nan,1.5,"a\n\n# b, c"\ntrue,vole,2,d\nibis,7,0.25,"e,f,9\ng"\n',
        "word1,word2,score\nnull,nan,1.5\n\ufeffword1,word2,score\ntrue,vole,2\nibis,7,0.25\n",
        '#comment\n# say "a\nnull nan 1.5\n#two words here\ntrue vole 2\n# b"\nibis 7 0.25\n',
        "Ratings,exported,2026-01-05\nword1,word2,score\nnull,nan,1.5\ntrue,vole,2\nibis,7,0.25\n",
        '"null" ,"nan" ,1.5\ntrue,vole,2\nibis,7,0.25\n',
    ],
)
def test_read_pairs_accepts_every_layout(write_table, text):
    assert read_pairs(write_table(text), need_scores=True) == (WORDS, SCORES)


@pytest.mark.parametrize("start", ["", "word1,word2\n", "Our pairs\n\nCue,Target\n"])
def test_read_pairs_without_scores(write_table, start):
    assert read_pairs(write_table(start + "null,nan\ntrue,vole\nibis,7\n")) == (WORDS, None)


@pytest.mark.parametrize(
    "text", ["Ibis\tBird\nsea cow\tmammal\nibis\tplane\n", "category;word\nbird;ibis\nMammal;Sea cow\n"]
)
def test_read_categories_keeps_first_row(write_table, text):
    assert read_categories(write_table(text)) == {"ibis": "bird", "sea_cow": "mammal"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,1\nc,d,high\ne,f,3\n", "line 2: 'high' is not a number"),
        ("a,b,1\nc,d,nan\ne,f,3\n", "line 2: 'nan' is not a number"),
        ("a,b,1\n\nc,,2\ne,f,3\n", "line 3: column 2 is empty"),
        ("a,b,1\nc,d\ne,f,3\n", "line 2: column 3 is empty"),
        ("a,b,1\nc,d,2,5\ne,f,3\n", "line 2: has 4 columns"),
        ("a;b;1.5\nc;d;1,200\n", "line 2: '1,200' has a comma"),
        ("a b 1 5\nc d 2 6\n", "columns 3 and 4 all hold numbers"),
        ("a b\nc d\n", "line 1: no column holds a score"),
        (b"a,b,1\nc\xe9,d,2\n", "line 2: not UTF-8"),
        ("a,b,1\n".encode("utf-16"), "UTF-16"),
        ("", "no rows"),
        ("a,b,1\nc\0,d,2\n", "Line 2 has the control character"),
        ("w1,w2,7.5x\nc,d,2\ne,f,3\n", "line 1: '7.5x' is not a number"),
        ("a,b,N/A\nc,d,2\ne,f,3\n", "line 1: 'N/A' is not a number"),
        ("a,b,1\rc,d,1e999\r", "line 2: '1e999' is not a number"),
        ('a,"b\nc",1\nd,e,x\nf,g,3\n', "line 3: 'x' is not a number"),
        (b"a,b,1\rc\xe9,d,2\r", "line 2: not UTF-8"),
    ],
)
def test_read_pairs_error_names_file_line_and_cause(write_table, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read_pairs(write_table(text), need_scores=True)


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize(
    "pair", [("left", "right"), ("#love", "hate"), ("#", "hash"), ('"', "quote"), ("cue", "target")]
)
def test_read_pairs_keeps_row_that_resembles_markup(write_table, pair, index):
    pairs = [("a", "b"), ("c", '"'), ('"', "f")]
    pairs.insert(index, pair)
    assert read_pairs(write_table("".join(f"{a}\t{b}\t1\n" for a, b in pairs))) == (pairs, [1] * 4)
    assert read_pairs(write_table("word1,word2\n" + "".join(f"{a},{b}\n" for a, b in pairs))) == (pairs, None)


def test_read_pairs_without_header_or_scores_rejects_early_row_of_column_names(write_table):
    with pytest.raises(ValueError, match=r"line 3: .*'left', 'right'.* put a header on the first line"):
        read_pairs(write_table("a,b\nc,d\nleft,right\ne,f\n"))
    assert read_pairs(write_table("a,b\n" * 10 + "left,right\n")).words == [("a", "b")] * 10 + [("left", "right")]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("a,b,high\nc,d,2\ne,f,3\n", "line 1: read ['a', 'b', 'high'] as the header"),
        ("a,b\nc,d,2\ne,f,3\n", "line 1: skipped ['a', 'b'] as a title"),
        ("c,d,2\n# a,b,1\ne,f,3\n", "line 2: skipped ['# a', 'b', '1'] as a comment"),
        ("left,right\nc,d\ne,f\n", "line 1: read ['left', 'right'] as the header"),
        ("Title\n# comment\nword1,word2,score\nc,d,2\ne,f,3\n", None),
    ],
)
def test_read_pairs_warns_of_ambiguous_row(write_table, caplog, text, warning):
    path = write_table(text)
    assert read_pairs(path).words == [("c", "d"), ("e", "f")]
    assert caplog.messages == ([f"{path}, {warning}"] if warning else [])


def test_read_pairs_replaces_quoted_line_break_with_space(write_table):
    assert read_pairs(write_table('"sea\r\ncow",b,1\r\nc,d,2\r\n')).words == [("sea cow", "b"), ("c", "d")]


def test_read_pairs_rejects_input_above_limits(write_table, monkeypatch):
    with pytest.raises(ValueError, match="line 2: longer than 1,048,576 characters"):
        read_pairs(write_table("a,b\n" + "c," * 2**19 + "d\n"))
    monkeypatch.setattr("gensim_mmfuse.io.records.MAX_TABLE_BYTES", 2**20)
    with pytest.raises(ValueError, match="larger than 1 MiB"):
        read_pairs(write_table("a,b\n" * (2**18 + 1)))


def test_read_pairs_decompresses_by_suffix(tmp_path):
    (path := tmp_path / "pairs.csv.gz").write_bytes(gzip.compress(b"a,b,1\r\nc,d,2\r\n"))
    assert read_pairs(path) == ([("a", "b"), ("c", "d")], [1, 2])


def test_read_words_accepts_any_line_terminator(write_table):
    assert read_words(write_table("\ufeff#a\rb c\r\n\nd")) == ["#a", "b c", "d"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_read_pairs_reads_every_row_of_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    pairs = [(f"a{row}", f"b{row}") for row in range(10_000)]
    threading.Thread(target=path.write_text, args=["\n".join(map(",".join, pairs))], daemon=True).start()
    assert not is_json(path)
    assert read_pairs(path).words == pairs


@pytest.mark.slow
def test_read_pairs_peak_memory_is_near_result_size(write_table):
    path = write_table("".join(f"word{row % 997},word{row % 991},{row % 10}.25\n" for row in range(30_000)))
    tracemalloc.start()
    try:
        assert len(read_pairs(path).words) == 30_000
        assert tracemalloc.get_traced_memory()[1] < 8 * path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@settings(max_examples=700)
@given(st.lists(st.sampled_from([*'ab1.,;\t "#\n\n', "word1", "word2", "score"]), max_size=20))
def test_fuzzed_table_is_read_or_raises_value_error(write_table, parts):
    for read in read_pairs, read_categories:
        try:
            assert read(write_table("".join(parts)))
        except ValueError as error:
            assert "table.csv" in str(error)


@pytest.mark.parametrize(
    ("published", "clean"),
    [
        ("MEN_dataset_lemma_form_full", "men-3k"),
        ("SimLex-999.txt", "simlex-999"),
        ("similarity_judgements.txt", "semsim"),
    ],
)
def test_read_pairs_accepts_published_benchmarks(data_directory, published, clean):
    rows = [line.split() for line in (data_directory / "similarity" / f"{clean}.txt").read_text().splitlines()]
    actual = read_pairs(data_directory / "similarity" / "original" / published, need_scores=True)
    assert sorted(zip(*actual, strict=True)) == sorted(((a, b), float(score)) for a, b, score in rows)


@pytest.mark.slow
def test_read_pairs_accepts_published_wordsim_and_usf_norms(data_directory):
    assert len(read_pairs(data_directory / "similarity" / "original" / "combined.csv", need_scores=True).words) == 353
    tables = [read_pairs(path, need_scores=True) for path in (data_directory / "associations" / "usf").iterdir()]
    assert sum(len(table.words) for table in tables) == 72_176
    assert any(cue == "CUE" for table in tables for cue, _ in table.words)
    assert all(0 < score < 1 for table in tables for score in table.scores)
