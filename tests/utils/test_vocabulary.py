"""The tokenizer and the key-matching rule."""

# ruff: noqa: RUF001

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gensim_mmfuse.utils.vocabulary import Vocabulary, lowercase_key, normalize_key, tokenize

PERSIAN_WITH_JOINER = "کتاب\u200cها"


def build_vocabulary(*keys):
    return Vocabulary({key: row for row, key in enumerate(keys)})


def decompose_text(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The T-shirt's size_2, 3.5!", ["the", "t", "shirt", "s", "size_2", "3", "5"]),
        ("काला कील, ปู", ["काला", "कील", "ปู"]),
        (f"{PERSIAN_WITH_JOINER}.", [PERSIAN_WITH_JOINER]),
        ("അവന്\u200d വന്നു", ["അവന്\u200d", "വന്നു"]),
        ("𑀓𑀸𑀮 x", ["𑀓𑀸𑀮", "x"]),
        (decompose_text("Café Straße"), ["café", "straße"]),
        ("hy\u00adphen 👩\u200d🔬 ❤\ufe0f", ["hyphen"]),
    ],
)
def test_tokenize_keeps_marks_and_joiners(text, expected):
    assert tokenize(text) == expected


@settings(derandomize=True, max_examples=200)
@given(st.text(st.characters(max_codepoint=127) | st.sampled_from("ab-' ")))
def test_ascii_path_matches_unicode_path(text):
    vocabulary = build_vocabulary("a", "b", "a-b", "a'b", "-", "é")
    assert tokenize(text) == re.findall(r"\w+", text.lower()) == tokenize(f"{text} é")[:-1]
    assert vocabulary.split_text(text) == vocabulary.split_text(f"{text} é")[:-1]
    assert vocabulary.find_text_rows(text) == vocabulary.find_rows(vocabulary.split_text(text)).tolist()


@pytest.mark.parametrize(
    ("keys", "word", "expected"),
    [
        (["apple", "Apple"], "Apple", 1),
        (["Apple", "apple"], "APPLE", 1),
        (["Paris", "PARIS"], "paris", 0),
        (["masse", "maße"], "Maße", 1),
        (["straße"], "STRASSE", 0),
        (["äpfel", "Äpfel"], decompose_text("Äpfel"), 1),
        ([decompose_text("äpfel"), decompose_text("Äpfel")], "Äpfel", 1),
        (["οδός"], "ΟΔΌΣ", 0),
        (["istanbul"], "İstanbul", 0),
        (["fish"], "ﬁsh", 0),
        (["new_york", "New_York"], "New York", 1),
        (["ice cream"], "Ice_Cream", 0),
        ([7, "8"], "7", 0),
        (["cafe"], "café", -1),
        (["काला"], "कील", -1),
    ],
)
def test_find_row_prefers_closest_spelling(keys, word, expected):
    assert build_vocabulary(*keys).find_row(word) == expected


def test_split_text_keeps_longest_compound_keys():
    vocabulary = build_vocabulary("t-shirt", "mother-in-law", "mother-in", "o'clock", PERSIAN_WITH_JOINER)
    text = f"Anti-T\u2011shirt mother-in-law's well-known o\u2019clock {PERSIAN_WITH_JOINER}"
    expected = ["Anti", "T\u2011shirt", "mother-in-law", "s", "well", "known", "o\u2019clock", PERSIAN_WITH_JOINER]
    assert vocabulary.split_text(text) == expected
    assert vocabulary.find_text_rows(text) == [-1, 0, 1, -1, -1, -1, 3, 4]
    assert vocabulary.split_text(f"t-shirt {PERSIAN_WITH_JOINER}", compounds=False) == ["t", "shirt", "کتاب", "ها"]


def test_lowercase_key_keeps_spelling():
    assert lowercase_key("Große Straße") == "große_straße"
    assert normalize_key("Große Straße") == "grosse_strasse"
