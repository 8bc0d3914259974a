import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.refs import Ref
from router.routing.commands import Command, commands_in
from router.routing.linkage import linked_items
from router.routing.markdown import MAX_CHARACTERS, MAX_LINES, prose

PIECES = [
    *"`\\\n\r\t >-#\0",
    "```",
    "~~~",
    "<!--",
    "-->",
    "<pre>",
    "1. ",
    "    ",
    "fixes ",
    "#1",
    "a/b",
    "/router stop",
]
soup = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=30).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        "```py\nhidden\n```\nshown",
        "````\n```\nhidden\n````\nshown",
        "~~~\n```\nhidden\n~~~\nshown",
        "```\n``` x\nhidden\n```\nshown",
        "```\n    ```\nhidden\n```\nshown",
        "shown\n```\nhidden",
        "```hidden``` shown",
        "> ```\n> hidden\nshown",
        "- ```\n  hidden\n  ```\n  shown",
        "1. item\n\n    shown\n\n       hidden",
        "- a\n  - b\n\n      shown",
        "# shown\n    hidden",
        "text\n    shown\n\n    hidden",
        ">     hidden\n\nshown",
        "``hidden ` hidden`` shown",
        "`hidden\nhidden` shown",
        "\\`shown` text",
        "`hidden\\` shown",
        "- a `\n- shown `",
        "`<!--` shown `-->`",
        "<!-- ` --> shown `",
        "<!-- hidden\n\n```\nhidden --> shown",
        "```\n<!--\n```\nshown -->",
        "a <!-- shown",
        "shown\n<!-- hidden\n\nhidden",
        "<!--> shown",
        "<CODE>hidden</code> shown",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_what_shows(text, line_end):
    seen = "\n".join(prose(text.replace("\n", line_end)))
    assert "shown" in seen and "hidden" not in seen


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(soup)
def test_any_text_is_read_and_a_fence_hides_it_all(text):
    pr = Ref.parse("gitlab:lab.test/a/b!1")
    assert {command.verb for command in commands_in(text)} <= {"stop", "unknown"}
    assert all(Ref.parse(str(ref)) == ref for ref in linked_items(pr, text, text, text))
    fence = "~" * 100
    assert prose(f"{fence}\n{text}\n{fence}\nafter") == ["after"]


@pytest.mark.parametrize("text", ["> he wrote:\n/router stop", "<blockquote>\n/router stop\n</blockquote>"])
def test_what_the_forge_shows_as_a_quote_is_no_command(text):
    assert commands_in(text) == ()
    assert commands_in(f"{text}\n\n/router pause") == (Command("pause"),)


@pytest.mark.parametrize("filler", ["a\n" * (MAX_LINES - 1), "a" * (MAX_CHARACTERS - 20) + "\n"])
def test_only_whole_lines_within_the_limits_are_read(filler):
    assert prose(f"{filler}fixes #1\nfixes #23456789\n")[-1] == "fixes #1"
