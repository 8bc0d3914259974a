"""The program in each pane: `listener.py LOG`. It appends every submitted prompt to LOG, as `tests.support.agent` does.

It never dies between reading and logging, which no router could see. While `LOG.deaf` exists it reads nothing.
A stranger, whom nobody should type at, logs whatever it reads, submitted or not.
"""

import json
import os
import select
import signal
import sys
import time
import tty

ENDINGS = {signal.SIGHUP, signal.SIGTERM}
PASTE_END = b"\x1b[201~"


def main(log):
    tty.setraw(0)
    os.write(1, b"\x1b[?2004hREADY")
    draft = b""
    while select.select([0], [], []):
        if os.access(f"{log}.deaf", os.F_OK):
            time.sleep(0.01)
            continue
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
        if not (chunk := os.read(0, 65536)):
            return
        if log.endswith("picky"):  # it takes an Enter that comes with the paste for part of the text
            chunk = chunk.replace(PASTE_END + b"\r", PASTE_END + b"\n")
        if log.endswith("stranger"):
            chunk += b"\r"
        *submitted, draft = (draft + chunk).split(b"\r")
        with open(log, "a") as lines:  # noqa: PTH123 (pathlib is slow to import)
            lines.writelines(json.dumps({"text": text.decode(), "pid": os.getpid()}) + "\n" for text in submitted)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)


if __name__ == "__main__":
    main(sys.argv[1])
