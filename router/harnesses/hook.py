"""The command that an agent runs at each of its hooks. It prints nothing on stdout, which may go to the model."""

import json
import os
import shlex
import sys
from pathlib import Path

import msgspec

from registry.errors import StoreError
from router.errors import RouterError
from router.harnesses import activity, kinds
from router.harnesses.contract import Report


def command(kind: str) -> str:
    """The same line for every launch. With -P, no package in the agent's folder is taken for ours."""
    return shlex.join([sys.executable, "-P", "-m", "router.harnesses.hook", kind])


def main(kind: str) -> None:
    try:
        if report := kinds.load(kind).activity(dict(json.load(sys.stdin.buffer))):
            with activity.changing(Path(os.environ[activity.VARIABLE])) as known:
                known.hear(msgspec.convert(vars(report), Report))
    except (OSError, ValueError, TypeError, KeyError, RouterError, StoreError) as error:
        sys.exit(f"router: this report was not taken: {error!r}")  # never status 2, which would block the agent


if __name__ == "__main__":
    main(sys.argv[1])
