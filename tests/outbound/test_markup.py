import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from router.outbound.markup import ending, seal, without_paths
from router.routing.commands import commands_in

PIECES = ["```", "~~~~", "`", "\n", "\r", "\n\n", "<!--", "-->", "<pre>", "<blockquote>", "> ", "- ", "    ", "\\", "x"]
PIECES += ["/close", "/router stop", ">>>", ending("other"), "<?", "é"]


def sealed(text, limit=1000, **options):
    return seal(text, "key", ["hunter2-secret"], limit, **options)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from([170, 1000]))
def test_no_text_runs_a_command_or_touches_the_ending(text, limit):
    body = sealed(text, limit)
    assert len(body.encode()) <= limit
    assert MarkdownIt().render(body).endswith(ending("key"))  # neither escaped, nor within a block
    assert MarkdownIt().render(body).count("<blockquote>") == MarkdownIt().render(body).count("</blockquote>")
    assert ending("other") not in body
    assert not commands_in(body)
    assert not re.search(r"^/close(\s|$)", body, re.MULTILINE)  # where GitLab's extractor.rb looks


def test_ordinary_markdown_is_left_alone():
    text = "Done, @rev: see #3, `Vec<T>` and <https://example.com>.\n\n```html\n<!-- x --><b>\n/usr/bin/env\n```"
    assert sealed(text) == f"{text}\n\n{ending('key')}"


def test_a_secret_is_not_posted_even_in_disguise_or_in_part():
    assert "hunter" not in sealed("it is hunter2\u200b-secret")
    assert not any("hunt" in sealed("hunter2-secret " * 40, limit) for limit in range(200, 220))


def test_a_quiet_text_refers_only_to_its_links():
    ours, other = "https://example.com/o/r/pull/1", "https://example.com/o/r/pull/12"
    body = sealed(f"@rev &commat;rev fixes #3 !4 GH-5 o/r#6 {other} {ours} `o/r#7`", quiet=True, links=[ours])
    assert re.findall(r"@\w+|&commat;|[#!]\d|GH-\d|/pull/\d+", body) == ["/pull/1", "#7"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot read /home/al/work/a.toml: denied", "cannot read …/a.toml: denied"),
        ("in '~/src/repo'", "in '…/repo'"),
        ("/router stop, src/a/b.py, https://example.com/a/b", "/router stop, src/a/b.py, https://example.com/a/b"),
    ],
)
def test_local_paths_are_shortened(text, shown):
    assert without_paths(text) == shown
