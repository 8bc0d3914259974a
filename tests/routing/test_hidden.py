import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.routing.hidden import visible
from router.routing.markdown import MAX_LINES


@pytest.mark.parametrize(
    "text",
    [
        "shown <!-- secret --> too",
        "<!--\nsecret\n\nsecret\n-->\nshown",
        "shown\n\n<div>\n<!-- secret\n\nsecret -->\n\nsecret",
        "> - shown <!-- secret\n>   secret --> too",
        "# shown <!-- secret --> #",
        "shown\n\n[//]: # (secret)",
        "shown\n\n[secret]: <> 'secret\nsecret'",
        "[shown][a]\n\n[a]: http://x.test 'secret'\n[a]: http://secret.test",
        "![secret [secret] `secret`](shown.png 'secret')",
        "[![secret](a.png)](shown 'secret')",
        "![secret][a]\n\n[a]: shown.png",
        '[shown](http://x.test "secret")',
        '<img alt="secret > secret" src="shown.png" title=secret>',
        "shown <span secret secret>too</span>",
        "shown <?secret?> <![CDATA[secret]]> <!SECRET secret>",
        "<script>\nsecret\n</script>\nshown",
        "```py secret\nshown\n```",
        "`a` <!-- secret --> `shown`",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_what_the_page_hides_is_left_out(text, line_end):
    found = visible(text.replace("\n", line_end))
    assert "shown" in found.text and "secret" not in found.text and found.hid_some


@pytest.mark.parametrize(
    "text",
    [
        "Write `<!-- this -->` there",
        "```html\n<!-- this -->\n[a]: b\n```",
        "Like so:\n\n    <!-- this -->",
        "\\<!-- this -->",
        "a <!-- that never closes",
        "<details open>\n<summary>Log</summary>\n\nthe log\n</details>",
        "See [the docs][1] and [this](http://x.test).\n\n[1]: http://x.test/docs",
        "- [ ] if a < b and c[0] > d",
        "<https://x.test/a>",
    ],
)
def test_what_the_page_shows_stays(text):
    assert visible(text) == (text, False, 0)


def test_what_lies_past_the_limits_is_left_out_and_counted():
    found = visible("a\n" * MAX_LINES + "<!-- secret -->")
    assert "secret" not in found.text and found.unread == len("\n<!-- secret -->")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*'[]()!<>`\\\n\r\t\0 "#:a\xa0\x0b', "<!--", "-->", "<a ", "- ", "> ", "![a](b)"])).map(
        "".join
    )
)
def test_any_text_is_read_and_only_loses_characters(text):
    rest = iter(text.replace("\r", "\n"))
    assert all(character in rest for character in visible(text).text.replace("\r", "\n"))
