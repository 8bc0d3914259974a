"""The command that an agent runs at each of its hooks. It prints nothing on stdout, which may go to the model."""

import json
import os
import shlex
import sys
from pathlib import Path

import msgspec

from registry.errors import StoreError
from router.errors import RouterError
from router.harnesses import activity, kinds, usage
from router.harnesses.contract import Report


def command(kind: str) -> str:
    """Return the hook's command line. With -P, no package in the agent's folder is taken for ours."""
    return shlex.join([sys.executable, "-P", "-m", "router.harnesses.hook", kind])


def refresh(file: Path, kind: kinds.Kind) -> activity.Activity:
    """Add to an activity file what only the transcripts tell, and return it.

    That is the usage of a turn that is under way or was cut off, and a failure for which the program has no hook.
    """
    with activity.changing(file) as known:
        known.usage = usage.count(file, kind, known, {})
        failed = known.state == "working" and kind.read_failure and kind.read_failure(Path(known.transcript))
        if failed and failed.at >= known.state_at:
            known.hear(failed)
    return known


def _record(file: Path, kind: kinds.Kind, report: Report) -> None:
    """Store the state first: counting may take longer than the agent gives its hook, and the next count catches up."""
    with activity.changing(file) as known:
        known.hear(report)
    if report.usage or (kind.read_usage and (report.state == "idle" or report.compacted)):
        with activity.changing(file) as known:
            known.usage = usage.count(file, kind, known, report.usage)


def main(kind: str) -> None:
    try:
        said = dict(json.load(sys.stdin.buffer))
        report = Report(**said["router_report"]) if "router_report" in said else kinds.load(kind).activity(said)
        if report:  # one from the bridge is the same for every kind
            checked = msgspec.convert(msgspec.to_builtins(report), Report)
            _record(Path(os.environ[activity.VARIABLE]), kinds.load(kind), checked)
    except (OSError, ValueError, TypeError, KeyError, RouterError, StoreError) as error:
        sys.exit(f"router: this report was not taken: {error!r}")  # never status 2, which would block the agent


if __name__ == "__main__":
    main(sys.argv[1])
