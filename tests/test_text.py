import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.text import clean, cut, disarm, escape, one_line, quote

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
tricky = st.sampled_from("\r\n\x1b\x85\u2028\u200c\u200d\ud800\U0001f3f4\U000e0067\U000e007fم👩 ")
texts = st.lists(tricky | st.characters(), max_size=30).map("".join)
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "text",
    ["$(id) #{pane_id} <b> 'a';", "a\tb\n", "café 日本語 שלום", "👩\u200d💻 ❤\ufe0f\u200d🔥", "می\u200cروم", SCOTLAND],
)
def test_what_people_write_stays(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("a\x1b[201~b\x03\x7f\x9b\0", "a[201~b"),
        ("a\r\nb\rc\u2028d\x85e", "a\nb\nc\nd\ne"),
        ("\ufeffa\u202eb\u2066c\u200bd\ud800", "abcd"),
        ("\u200da\u200d\u200cb", "ab"),
        ("a\U000e0068\U000e0069", "a"),
    ],
)
def test_what_hides_or_controls_goes(text, cleaned):
    assert clean(text) == cleaned


def test_no_control_or_bidi_override_is_left_in_all_of_unicode():
    left = clean("".join(map(chr, range(0x20000))))
    assert {c for c in left if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} == {"\t", "\n"}
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert not overrides & set(map(unicodedata.bidirectional, left))


@seeded
@given(texts)
def test_cleaning_twice_changes_nothing(text):
    assert clean(clean(text)) == clean(text)


@seeded
@given(texts)
def test_no_line_escapes_its_quote(text):
    assert {line[:2] for line in quote(text).splitlines()} == {"> "}


def test_a_quote_keeps_blank_lines_and_indents_within():
    assert quote("\n!ls\r\n\r\n  /quit\n") == "> !ls\n> \n>   /quit"


def test_a_prompt_is_marked_and_only_our_own_lines_have_their_mentions_escaped():
    prompt = "[router] By @a/b for me@example.com\n> @property\n> \n> \tx\n\n[router] End"
    marked = "|\n| [router] By \\@a/b for me@example.com\n> > @property\n> > \n> >     x\n\n| [router] End"
    assert disarm(prompt) == marked


@seeded
@given(texts)
def test_no_quoted_line_can_pose_as_ours(text):
    assert {line[:4] for line in disarm(quote(f"| [router] {text}")).splitlines()[1:]} == {"> > "}


@seeded
@given(texts, st.integers(1, 20))
def test_one_line_is_one_short_line(text, limit):
    line = one_line(text, limit)
    assert len(line) <= limit and len(line.splitlines()) <= 1


def test_one_line_marks_a_cut():
    assert (one_line(" a\r\n b ", 3), one_line("abcd", 3)) == ("a b", "ab…")


@seeded
@given(st.text(), st.integers(0, 20))
def test_a_cut_keeps_all_the_whole_characters_that_fit(text, limit):
    kept, left_out = cut(text, limit)
    assert text.startswith(kept) and len(kept) + left_out == len(text)
    assert len(kept.encode()) <= limit
    assert not left_out or len(text[: len(kept) + 1].encode()) > limit


def test_escape_shows_what_clean_would_drop():
    assert escape("rm\u202e -rf\x1b[2J\r é\n\t\ud800") == "rm\\u202e -rf\\x1b[2J\\r é\n\t\\ud800"
