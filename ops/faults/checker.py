"""Compares what the panes heard with what was acknowledged."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

FAILURES = ("lost", "twice", "out of order", "in a wrong pane", "garbled", "marked with no cause")
REPEAT, END = "[router] Possible repeat", "[router] End of delivery"

_NUMBER = re.compile(r"^> > event (\d+)\b", re.MULTILINE)


@dataclass
class Verdict:
    failures: dict = field(default_factory=lambda: defaultdict(list))  # by kind, a line for each
    marked: int = 0  # came under the mark of a possible repeat
    repeats: int = 0  # the last thing that one process heard, and heard again by another under the mark: allowed


def numbers(prompt):
    return [int(number) for number in _NUMBER.findall(prompt["text"])]


def check(sent, logs):
    """`sent` has each event's number, with its conversation, its pane's log and its text. `logs` has the prompts."""
    verdict = Verdict()
    for log, prompts in logs.items():
        mine = {number: conversation for number, (conversation, right_log, _) in sent.items() if right_log == log}
        for prompt in prompts:
            if not mine or any(number not in mine for number in numbers(prompt)):
                verdict.failures["in a wrong pane"].append(f"events {numbers(prompt)} in {log}")
            elif not _is_whole(prompt, sent):
                verdict.failures["garbled"].append(f"{prompt['text'][-100:]!r} in {log}")
        _check_turns(verdict, log, prompts, mine)
    heard = {(number, log) for log, prompts in logs.items() for prompt in prompts for number in numbers(prompt)}
    for number, (_, log, _) in sent.items():
        if (number, log) not in heard:
            verdict.failures["lost"].append(f"event {number} for {log}")
    return verdict


def _is_whole(prompt, sent):
    """One prompt, from its first line to its last, with all of each event's text."""
    text = prompt["text"].removeprefix("\x1b[200~")
    quotes = ("> > " + sent[number][2].replace("\n", "\n> > ") + "\n" for number in numbers(prompt))
    return text.startswith("|\n| [router] ") and text.count(END) == 1 and all(quoted in text for quoted in quotes)


def _check_turns(verdict, log, prompts, mine):
    last_words = {prompt["pid"]: prompt for prompt in prompts}
    heard_in, latest, listener = {}, defaultdict(int), {}
    for prompt in prompts:
        marked, told = REPEAT in prompt["text"], [number for number in numbers(prompt) if number in mine]
        if marked and any(listener.get(mine[number]) == prompt["pid"] for number in told):
            verdict.failures["marked with no cause"].append(f"events {told} in {log}")
        for number in told:
            conversation, before = mine[number], heard_in.get(number)
            verdict.marked += marked
            if not before:
                if number < latest[conversation]:
                    verdict.failures["out of order"].append(f"event {number} in {log}, after {latest[conversation]}")
                latest[conversation] = max(latest[conversation], number)
            elif marked and before["pid"] != prompt["pid"] and before is last_words[before["pid"]]:
                verdict.repeats += 1
            else:
                verdict.failures["twice"].append(f"event {number} in {log}")
            heard_in[number], listener[conversation] = prompt, prompt["pid"]
