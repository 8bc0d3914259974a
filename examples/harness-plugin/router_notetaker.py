"""A harness kind, and the toy agent that it runs: one that writes down each line that it is told."""

import json
import os
import subprocess
import sys
from pathlib import Path

from router.harnesses import Report, Start
from router.harnesses.transcripts import Transcripts

ARGV = (sys.executable, __file__)
NESTING = ("NOTETAKER_HOOK",)

_NOTES = Transcripts(
    variable="NOTETAKER_HOME",
    folder="~/.notetaker",
    pattern="{}.jsonl",
    compaction_id=lambda entry: entry.get("compaction"),
)

compactions = _NOTES.read


def start(argv, launch):
    return Start((*argv, launch.session_id), {"NOTETAKER_HOOK": launch.hook})


def resume(argv, launch):
    if not _NOTES.has_session(launch):
        return None
    return Start((*argv, launch.session_id), {"NOTETAKER_HOOK": launch.hook}, remembers=True)


def activity(hook):
    return Report(state="idle", session_id=hook["session"], transcript=hook["notes"], prompt=hook["heard"])


def take_notes(session):
    notes = Path(os.environ.get("NOTETAKER_HOME", "~/.notetaker")).expanduser() / f"{session}.jsonl"
    notes.parent.mkdir(exist_ok=True)

    def report(heard):
        hook = json.dumps({"session": session, "notes": str(notes), "heard": heard})
        subprocess.run(os.environ["NOTETAKER_HOOK"], shell=True, input=hook, text=True, check=False)

    report("")
    for line in sys.stdin:
        entry = {"compaction": os.urandom(4).hex()} if line.strip() == "/compact" else {"note": line.rstrip("\n")}
        with notes.open("a") as file:
            print(json.dumps(entry), file=file)
        if line.startswith("[router] End of delivery"):
            report(line)


if __name__ == "__main__":
    take_notes(sys.argv[1])
