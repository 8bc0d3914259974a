import re

import pytest

from router.harnesses import Screen, Sight, kinds, screens

RULE = "─" * 40


def read(kind, *lines, attached=False):
    """`|` marks the cursor."""
    row = next((row for row, line in enumerate(lines) if "|" in line), len(lines))
    cursor = (lines[row].index("|") if row < len(lines) else 0, row)
    return kinds.load(kind).read_screen(Screen("\n".join(lines).replace("|", ""), cursor, attached))


def test_words_in_the_conversation_are_no_dialog_and_no_limit():
    said = ["❯ [router] Comment", "  > You've hit your limit", "● It says:", "  ❯ 1. Yes", "  enter to confirm"]
    assert read("claude-code", *said, RULE, "❯ |", RULE) == Sight("idle")


@pytest.mark.parametrize("hint", ["\x1b[2mTry this\x1b[0m", "\x1b[7mT\x1b[0;2mry this\x1b[0m"])
def test_a_dim_hint_is_no_draft(hint):
    assert read("claude-code", RULE, f"❯ |{hint}", RULE) == Sight("idle")


@pytest.mark.parametrize(("line", "draft"), [("❯ |typed", "typed"), ("❯ |\x1b[7mx\x1b[0m", "x"), ("! |", "!")])
def test_anything_else_in_the_box_is_a_draft(line, draft):
    assert read("claude-code", RULE, line, RULE).draft == draft


def test_a_box_without_the_cursor_has_lost_the_keyboard():
    assert read("codex", RULE, "› ", RULE, "something new|").dialog


def test_a_usage_limit_counts_while_it_is_the_last_word():
    notice = ["❯ go", "  ⎿  You've hit your limit · resets 3pm", ""]
    assert read("claude-code", *notice, RULE, "❯ |", RULE).limit == "You've hit your limit · resets 3pm"
    assert not read("claude-code", *notice, "❯ again", "● Done.", RULE, "❯ |", RULE).limit
    menu = read("claude-code", *notice, RULE, " ❯ 1. Stop and wait for limit to reset|", "   2. Upgrade")
    assert (menu.dialog, bool(menu.limit)) == (True, True)
    assert read("pi", "go", "", " Error: You have hit your ChatGPT usage limit", "", RULE, "|", RULE).limit


def test_a_spinner_in_the_title_means_work():
    screen = Screen(f"{RULE}\n› \n{RULE}", (2, 1), title="⠙ repo")
    assert kinds.load("codex").read_screen(screen).state == "working"


def test_a_screen_that_is_not_recognised_says_nothing():
    assert read("codex", "Welcome", "|") == Sight()


@pytest.mark.parametrize(
    ("lines", "attached", "sight"),
    [
        (["Delete it? [y/N] |"], False, Sight(dialog=True)),
        (["Do you want to proceed?", "❯ 1. Yes", "  2. No", "|"], False, Sight(dialog=True)),
        (["> Delete it? [y/N]", "|"], False, Sight()),
        (["Delete it? [y/N] y", "done", "> |"], True, Sight()),
        (["agent> half|"], False, Sight(draft="half")),
        (["half|"], True, Sight(draft="half")),
        (["READY|"], False, Sight()),
        (["You: |"], True, Sight()),
        (["Run it? (Y)es/(N)o/(D)on't ask again [Yes]: |"], False, Sight(dialog=True)),
        (["Stage this hunk [y,n,q,a,d,?]? |"], False, Sight(dialog=True)),
        (["Go on? [y/n] (n): |"], False, Sight(dialog=True)),
        (["Connect (yes/no/[fingerprint])? |"], False, Sight(dialog=True)),
        (["[sudo] password for octo: |"], False, Sight(dialog=True)),
        (["Enter passphrase for key 'id': |"], False, Sight(dialog=True)),
        (["I have changed how it asks for the password:", "|"], False, Sight()),
        (["Go on? [y/n] (n): y", "|"], False, Sight()),
        (["> |half"], True, Sight(draft="half")),
        (["> |\x1b[90mType a message"], True, Sight()),
        (["> |      12:00"], True, Sight()),
    ],
)
def test_any_programs_screen(lines, attached, sight):
    assert read("command", *lines, attached=attached) == sight


@pytest.mark.parametrize("line", ["  Error: connection limit reached", "  ⚠ mind the usage limit"])
@pytest.mark.parametrize(("kind", "answer", "sign"), [("claude-code", "●", "❯"), ("codex", "•", "›")])
def test_the_models_own_answer_is_no_usage_limit(kind, answer, sign, line):
    assert read(kind, f"{answer} The log says:", line, "", RULE, f"{sign} |", RULE) == Sight("idle")


def at_cursor(*lines):
    """A screen with the cursor at the `|`."""
    row = next(row for row, line in enumerate(lines) if "|" in line)
    return Screen("\n".join(lines).replace("|", ""), (lines[row].index("|"), row))


@pytest.mark.parametrize(
    ("lines", "holds"),
    [
        ([RULE, "❯ the end 01234", "  56789|", RULE], True),
        ([RULE, "❯ [Pasted text #1 +7 lines]|", RULE], True),
        ([RULE, "[paste #1 +81 lines]|", RULE], True),
        ([RULE, "› [Pasted Content 1819 chars]|", RULE], True),
        (["❯ the end 0123456789", RULE, "❯ |", RULE], False),
        ([RULE, "❯ the end 0123456789 and more|", RULE], False),
        ([RULE, "", RULE, "prompt$ the end 0123456789|", ""], False),
    ],
)
def test_a_box_holds_a_paste_only_if_that_ends_at_the_cursor_within_it(lines, holds):
    assert screens.box_holds(at_cursor(*lines), "the end 0123456789") == holds


@pytest.mark.parametrize(
    ("last", "ready"), [("> |", True), ("|", True), ("> $ |", False), ("> ❯ |", False), ("me@box ~> |", False)]
)
def test_a_program_is_ready_only_if_nothing_was_drawn_after_it_said_so(last, ready):
    assert screens.ends_with(at_cursor("READY", last), re.compile("READY"), "") == ready
