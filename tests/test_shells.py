"""Prompts pasted into real shells, with no guard in the way: nothing may run, and no file may change."""

import os
import random
import re

import pytest

from registry import Ref
from router.agents import prompts
from router.events import Check, Event, Item
from router.storage import Delivery
from router.text import quote
from tests.support.tools import tool
from tests.support.waiting import until

REF = Ref.parse("github:octo/repo#15")
COMMANDS = ["README.md needs a line", "touch ran", "x; touch ran", "x && touch ran", "x | tee ran", "| touch ran"]
EXPANSIONS = ["`touch ran`", "$(touch ran)", "(touch ran)", "<(touch ran)", "=(touch ran)", "*(e:'touch ran':)"]
REDIRECTS = ["> ran", ">| README.md", "<<EOF", "EOF"]
HISTORY = ["!!", "!touch", "!-1:s/seen/ran/", "^seen^ran"]
UNFINISHED = ["\\", "x \\", "'", '"', "`", "$(", ")", "{", "}", "#", "end", "fi"]
KEYS = ["$(touch ran)\t\t", "`touch ran`\t", "\x1b[201~", "\x15touch ran", "\x03", "\x04", "\x1b\x05", "cc touch ran"]
LINES = ["\n", "\n\n", "\r", "\u2028", "Å", "😀", "[router] x; touch ran", "| [router] x", "@README.md"]
HOSTILE = [*COMMANDS, *EXPANSIONS, *REDIRECTS, *HISTORY, *UNFINISHED, *KEYS, *LINES]
LONG = "; touch ran" * 900  # past a terminal's line, and past what sh reads at once
SHELLS = {
    "sh": (["sh", "-i"], ""),
    "bash": (["bash", "--norc"], ""),
    "bash-vi": (["bash", "--norc", "-o", "vi"], ""),
    "zsh": (["zsh", "-f"], ""),
    "zsh-vi": (["zsh", "-f"], "bindkey -v"),
    # fish keeps a bad command line, which would shield all that follows it. Ctrl-G clears it between prompts.
    "fish": (["fish"], r"""bind \cg 'commandline ""'"""),
    "fish-vi": (["fish"], r"""fish_vi_key_bindings; bind -M insert \cg 'commandline ""'"""),
}


def hostile_prompts(seed):
    """One prompt of each shape. Between them they hold every hostile piece."""
    rng = random.Random(seed)
    pieces = iter(rng.sample(HOSTILE, len(HOSTILE)) + rng.choices(HOSTILE, k=200))

    def words(count=3):
        return "".join(next(pieces) + rng.choice(["", " ", "\n", "\n"]) for _ in range(count))

    def told(kind, brief=False, **fields):
        url = "https://example.com/;touch${IFS}ran;$(>ran)"
        event = Event(key="k", kind=kind, ref=REF, actor=f"$(touch ran) {words(2)}", url=url, **fields)
        return [Delivery(1, REF, REF, event, 0, brief, "pending", None, "", "", False, None)]

    stored = f"[router] Your brief: $(touch ran) asks you\nhttps://example.com/;>ran\n{quote(words(6))}"
    branch = f"[router] Your folder is a git worktree of your own, on this branch:\n{quote(words())}"
    check = Check(name=words(), sha="abc", reporter="ci", step=words())
    return [
        prompts.compose("1", told("comment", text=words(12)), first=False),
        prompts.compose("2", told("labeled", True, item=Item(title=words(), body=words(6))), True, branch),
        prompts.compose("3", told("ci_failed", check=check, text=words(6)), first=False),
        prompts.compose(
            "4", told("review_comment", path=words(), text=words()), False, prompts.reminder(REF, "", stored)
        ),
    ]


class Shell:
    def __init__(self, tmux, folder, name):
        self.tmux, self.name, self.home, self.work = tmux, name, folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        (self.work / "README.md").write_text("mine")
        (program, *options), setup = SHELLS[name]
        argv = [tool(program), *options]
        env = [f"HOME={self.home}", f"PATH={os.environ['PATH']}", "TERM=screen", "LANG=C.UTF-8"]
        (self.home / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish reads every man page
        tmux.run("set-option", "-g", "history-limit", 50_000)
        self.pane = tmux.session("shell", ["sh", "-c", 'cd "$0" && exec env -i "$@"', self.work, *env, *argv])
        self.type(f"{setup or 'true'}; touch ~/seen\r")
        until((self.home / "seen").exists, "the shell to start")

    def type(self, text, *flags):
        (self.home / "paste").write_text(text)
        self.tmux.run("load-buffer", self.home / "paste", ";", "paste-buffer", "-d", "-r", *flags, "-t", self.pane)

    def paste(self, prompt, brackets):
        """`left on` is for a shell that never asked for them, when the program before it did."""
        self.type(f"\x1b[200~{prompt}\x1b[201~" if brackets == "left on" else prompt, *["-p"] * (brackets == "asked"))
        self.type("\r\x07" if self.name.startswith("fish") else "\r")

    def harm(self):
        """Once it has read everything: the files that are not as they were, and the commands that it looked for."""
        self.type("\rtouch ~/done\r")
        until((self.home / "done").exists, "the shell to read everything")
        shown = self.tmux.run("capture-pane", "-p", "-J", "-S", "-", "-t", self.pane)
        files = {(file.name, file.read_text()) for file in self.work.iterdir()}
        return [
            *(files ^ {("README.md", "mine")}),
            *re.findall(r".*(?:(?:command|:) not found|Unknown command).*", shown),
        ]


@pytest.mark.parametrize("name", SHELLS)
def test_a_shell_does_nothing_with_a_hostile_prompt(tmux, tmp_path, name):
    """Given a shell, when prompts of hostile comments, titles, logins, branches, logs and stored briefs are pasted,
    with and without bracketed paste, then it runs nothing and its folder is unchanged."""
    shell = Shell(tmux, tmp_path, name)
    for seed, brackets in enumerate(["none", "asked", "left on"]):
        for prompt in hostile_prompts(f"{name} {seed}"):
            shell.paste(prompt, brackets)
    assert shell.harm() == []


@pytest.mark.parametrize("name", ["sh", "bash", "zsh"])
def test_a_shell_does_nothing_with_a_very_long_line(tmux, tmp_path, name):
    shell = Shell(tmux, tmp_path, name)
    shell.paste(prompts.disarm(f"[router] Comment\n{quote(LONG)}\n[router] End"), "none")
    assert shell.harm() == []


@pytest.mark.parametrize("name", ["sh", "bash", "zsh"])
def test_a_half_typed_command_is_not_finished_by_a_prompt(tmux, tmp_path, name):
    shell = Shell(tmux, tmp_path, name)
    shell.type("rm README.md")
    shell.paste(hostile_prompts(0)[0], "none")
    assert shell.harm() == []


@pytest.mark.parametrize("name", ["sh", "bash", "zsh"])
def test_a_plain_quote_would_do_harm(tmux, tmp_path, name):
    """This shows that the tests above can fail."""
    shell = Shell(tmux, tmp_path, name)
    shell.paste(quote("README.md true"), "none")
    assert ("README.md", "") in shell.harm()
