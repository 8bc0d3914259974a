import pytest

from router.routing.commands import commands_in


@pytest.mark.parametrize("verb", ["start", "stop", "pause", "resume", "approve"])
def test_each_verb(verb):
    assert commands_in(f"/router {verb}") == (verb,)


@pytest.mark.parametrize(
    "text",
    [
        "/Router STOP",
        "  /router \t stop \xa0",
        "\ufeff/router stop",
        "Enough.\r\n/router stop\r\nThanks.",
        "Enough.\n    /router stop",
        "> Shall I go on?\n\n/router stop",
        "```\ncode\n```\n/router stop",
        "<!-- note -->\n/router stop",
        "A stray ` mark\n\n/router stop\n\nand ` another",
    ],
)
def test_a_command_as_people_type_it(text):
    assert commands_in(text) == ("stop",)


@pytest.mark.parametrize(
    "text",
    [
        "You can write `/router stop` to end it",
        "Say /router stop",
        "/router stop now",
        "/router stopped",
        "/routerstop",
        "/router\nstop",
        "/router ſtop",
        "`/router stop`",
        "`x` /router stop",
        "> /router stop",
        "- /router stop",
        "    /router stop",
        "Like so:\n\n\t/router stop",
        "```\n/router stop\n```",
        "~~~\r\n/router stop",
        "`a\n/router stop\nb`",
        "<!--\n/router stop\n-->",
        "<pre>\n/router stop\n</pre>",
        "> quoted\u2028/router stop",
    ],
)
def test_what_is_no_command(text):
    assert commands_in(text) == ()


def test_several_come_in_order():
    assert commands_in("/router stop\n/router start") == ("stop", "start")
