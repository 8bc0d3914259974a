"""Compares what the panes heard with what was acknowledged."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from router.text import disarm

FAILURES = ("lost", "twice", "out of order", "in a wrong pane", "garbled", "marked with no cause")
REPEAT, END = "[router] Possible repeat", "[router] End of delivery"

_NUMBER = re.compile(r"^> > event (\d+)\b", re.MULTILINE)
_HANDED_OVER = "That is the end of the hand-over."
_PASTE_CODE = re.compile(r"\x1b\[20[01]~")
_LINE_BREAK = "\n> > "  # within a quote, which is also how a long line is folded


@dataclass
class Verdict:
    failures: dict = field(default_factory=lambda: defaultdict(list))  # by kind, a line for each
    native: int = 0  # came through a channel, for which no repeat and no mark is allowed
    marked: int = 0  # came under the mark of a possible repeat
    needless: int = 0  # of those, the ones that no process had heard
    repeats: int = 0  # the last thing that one process heard, and heard again by another under the mark: allowed


def numbers(prompt):
    """The events that a prompt delivers. A hand-over only recalls earlier ones."""
    return [int(number) for number in _NUMBER.findall(prompt["text"].rpartition(_HANDED_OVER)[2])]


def _is_native(prompt):
    return prompt.get("transport") == "native"


def _as_typed(prompt):
    text = _PASTE_CODE.sub("", prompt["text"])
    return prompt | {"text": disarm(text) if _is_native(prompt) else text}


def check(sent, logs, never_typed=()):
    """`sent` has each event's number, with its conversation, its pane's log and its text. `logs` has the prompts.

    `never_typed` has the events that waited, out of any program's reach, while their pane died.
    """
    verdict, heard = Verdict(), set()
    for log, prompts in logs.items():
        mine = {number: conversation for number, (conversation, right_log, _) in sent.items() if right_log == log}
        prompts = list(map(_as_typed, prompts))
        for prompt in prompts:
            if not mine or any(number not in mine for number in numbers(prompt)):
                verdict.failures["in a wrong pane"].append(f"events {numbers(prompt)} in {log}")
            elif not _is_whole(prompt, sent):
                verdict.failures["garbled"].append(f"{prompt['text'][-100:]!r} in {log}")
        _check_turns(verdict, log, prompts, mine, never_typed)
        heard |= {(number, log) for prompt in prompts for number in numbers(prompt)}
    for number, (_, log, _) in sent.items():
        if (number, log) not in heard:
            verdict.failures["lost"].append(f"event {number} for {log}")
    return verdict


def _is_whole(prompt, sent):
    """One prompt, from its first line to its last, with all of each event's text."""
    text, joined = prompt["text"], prompt["text"].replace(_LINE_BREAK, "")
    texts = (sent[number][2].replace("\n", "") + "\n" for number in numbers(prompt))
    return text.startswith("|\n| [router] ") and text.count(END) == 1 and all(each in joined for each in texts)


def _marked(prompt):
    """The events whose own paragraph has the mark of a possible repeat."""
    return [int(number) for part in prompt["text"].split("\n\n") if REPEAT in part for number in _NUMBER.findall(part)]


def _check_turns(verdict, log, prompts, mine, never_typed):
    last_words = {prompt["pid"]: prompt for prompt in prompts}
    heard_in, latest, listener = {}, defaultdict(int), {}
    never_pasted = all(map(_is_native, prompts))
    for prompt in prompts:
        told = [number for number in numbers(prompt) if number in mine]
        marks = [number for number in _marked(prompt) if number in mine]
        if causeless := [
            n for n in marks if never_pasted or n in never_typed or listener.get(mine[n]) == prompt["pid"]
        ]:
            verdict.failures["marked with no cause"].append(f"events {causeless} in {log}")
        for number in told:
            conversation, before, marked = mine[number], heard_in.get(number), number in marks
            verdict.marked += marked
            verdict.native += _is_native(prompt)
            verdict.needless += marked and not before
            if not before:
                if number < latest[conversation]:
                    verdict.failures["out of order"].append(f"event {number} in {log}, after {latest[conversation]}")
                latest[conversation] = max(latest[conversation], number)
            elif (
                marked
                and not _is_native(before)
                and before["pid"] != prompt["pid"]
                and before is last_words[before["pid"]]
            ):
                verdict.repeats += 1
            else:
                verdict.failures["twice"].append(f"event {number} in {log}")
            heard_in[number], listener[conversation] = prompt, prompt["pid"]
