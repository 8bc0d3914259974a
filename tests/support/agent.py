"""A stand-in for an agent: `python agent.py LOGFILE [options] [[--] FIRST PROMPT]`.

It takes the terminal as the real ones do (raw, with bracketed paste), prints READY, and appends each submitted prompt
to LOGFILE as a line of JSON with `text`, `at` (Unix time) and `pid`. What is typed shows after `> `.

  --paste-window MS   an Enter this soon after a paste is a newline, and submits nothing
  --silent            draw nothing, not even READY
  --deaf              never read
  --slow SECONDS      start this late, and lose what was typed before
  --exit-after N      exit after N prompts (0: at once), with the status of --status N (default 0)
"""

import json
import os
import re
import signal
import sys
import time
import tty

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
CUT_MARK = re.compile(rb"\x1b(\[(2(0[01]?)?)?)?\Z")
KEYS = re.compile(rb"(\x1b\[20[01]~|[\r\n\x03])")


def argv(log, *options):
    return [sys.executable, "-IS", __file__, str(log), *map(str, options)]


def entries(log):
    try:
        with open(log, encoding="utf-8") as lines:  # noqa: PTH123 (pathlib is slow to import)
            return [json.loads(line) for line in lines if line.endswith("\n")]
    except FileNotFoundError:
        return []


def prompts(log):
    return [entry["text"] for entry in entries(log)]


class Agent:
    def __init__(self, log, options):
        self.log, self.options = log, options
        self.left = self.number("--exit-after", float("inf"))
        self.draft, self.pasting, self.pasted_at = b"", False, float("-inf")

    def number(self, name, default=0):
        return float(self.options.get(name, default))

    def run(self, first_prompt):
        time.sleep(self.number("--slow"))
        tty.setraw(0)
        os.write(1, b"\x1b[?2004h")
        self.draw(b"READY\n> ")
        self.exit_if_done()
        if first_prompt:
            self.draft = os.fsencode(first_prompt)
            self.submit()
        if "--deaf" in self.options:
            signal.pause()
        held = b""
        while chunk := os.read(0, 65536):
            data = held + chunk
            end = cut.start() if (cut := CUT_MARK.search(data)) else len(data)
            held = data[end:]
            for piece in KEYS.split(data[:end]):
                self.take(piece)

    def take(self, piece):
        if piece in (PASTE_START, PASTE_END):
            self.pasting, self.pasted_at = piece == PASTE_START, time.monotonic()
        elif piece == b"\x03" and not self.pasting:
            sys.exit(130)
        elif piece == b"\r" and not self.pasting and not self.just_pasted():
            self.submit()
        else:
            piece = piece.replace(b"\r", b"\n")
            self.draft += piece
            self.draw(piece)

    def just_pasted(self):
        return (time.monotonic() - self.pasted_at) * 1000 < self.number("--paste-window")

    def submit(self):
        entry = {"text": self.draft.decode(errors="replace"), "at": time.time(), "pid": os.getpid()}
        with open(self.log, "ab", buffering=0) as log:  # noqa: PTH123
            log.write(json.dumps(entry).encode() + b"\n")
        self.draft = b""
        self.left -= 1
        self.draw(b"\nREADY\n> ")
        self.exit_if_done()

    def exit_if_done(self):
        if self.left <= 0:
            sys.exit(int(self.number("--status")))

    def draw(self, data):
        if "--silent" not in self.options:
            os.write(1, data.replace(b"\x1b", b"^[").replace(b"\n", b"\r\n"))


def main(log, *words):
    words, options = list(words), {}
    while words and words[0].startswith("--") and (name := words.pop(0)) != "--":
        options[name] = True if name in ("--silent", "--deaf") else words.pop(0)
    Agent(log, options).run(" ".join(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
