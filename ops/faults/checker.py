"""Compares what the panes heard with what was acknowledged."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

FAILURES = ("lost", "twice", "out of order", "in a wrong pane")
REPEAT = "[router] Possible repeat"

_NUMBER = re.compile(r"^> event (\d+)\b", re.MULTILINE)


@dataclass
class Verdict:
    failures: dict = field(default_factory=lambda: defaultdict(list))  # by kind, a line for each
    marked: int = 0  # came under the mark of a possible repeat
    repeats: int = 0  # heard again by another process, under the mark: allowed


def numbers(prompt):
    return [int(number) for number in _NUMBER.findall(prompt["text"])]


def check(sent, logs):
    """`sent` has each event's number, with its conversation and its pane's log. `logs` has each log's prompts."""
    verdict, hearers, latest = Verdict(), defaultdict(set), defaultdict(int)
    for log, prompts in logs.items():
        for prompt, number in ((each, number) for each in prompts for number in numbers(each)):
            conversation, right_log = sent.get(number, (None, None))
            line = f"event {number} in {log}"
            if log != right_log:
                verdict.failures["in a wrong pane"].append(line)
                continue
            verdict.marked += REPEAT in prompt["text"]
            if not hearers[number]:
                if number < latest[conversation]:
                    verdict.failures["out of order"].append(f"{line}, after {latest[conversation]}")
                latest[conversation] = max(latest[conversation], number)
            elif REPEAT in prompt["text"] and prompt["pid"] not in hearers[number]:
                verdict.repeats += 1
            else:
                verdict.failures["twice"].append(line)
            hearers[number].add(prompt["pid"])
    for number, (_, log) in sent.items():
        if not hearers[number]:
            verdict.failures["lost"].append(f"event {number} for {log}")
    return verdict
