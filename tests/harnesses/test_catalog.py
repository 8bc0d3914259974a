import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from registry import Ref
from router.config import settings
from router.errors import ConfigError
from router.harnesses import Harnesses, Launch, activity, command, hook, kinds

LAUNCH = Launch(Ref.parse("github:octo/repo#15"), "abc", Path(), "hello", "report", ("router", "mcp"))


def harnesses(chosen="codex", **entries):
    return Harnesses(settings.Config(routing=settings.Routing(harness=chosen), harnesses=entries))


def test_names_take_any_case_and_the_loops_spelling():
    known = harnesses(Mine=settings.HarnessConfig(argv=("x",)))
    assert [known.get(name).name for name in ("mine", " Claude", "PI")] == ["Mine", "claude-code", "pi"]
    assert known.get("command") is None


def test_an_unknown_harness_or_kind_names_its_key():
    with pytest.raises(ConfigError, match=r"routing\.harness: 'codx' is not one of .*codex"):
        harnesses("codx")
    with pytest.raises(ConfigError, match=r"harnesses\.mine\.kind"):
        harnesses(mine=settings.HarnessConfig(kind="nope"))


@pytest.mark.parametrize("missing", ["start", "resume", "activity", "compactions"])
def test_a_kind_that_lacks_an_export_is_refused_and_harms_no_other(monkeypatch, missing):
    module = SimpleNamespace(**{name: value for name, value in vars(command).items() if name != missing})
    monkeypatch.setattr(kinds, "_plug_ins", lambda: {"half": lambda: module})
    with pytest.raises(ConfigError, match=f"'half' does not export {missing}$"):
        harnesses("half")
    assert "CLAUDECODE" in harnesses().hidden_variables()


def test_only_the_two_placeholders_are_filled():
    mine = harnesses(mine=settings.HarnessConfig(argv=("x", "{ref}/{session_id}", "{cwd} {}"))).get("mine")
    assert mine.start(LAUNCH).argv == ("x", "github:octo/repo#15/abc", "{cwd} {}")


@pytest.mark.parametrize(
    ("program", "kind"), [("claude", "claude-code"), ("node codex.js", "codex"), ("pi", "pi"), ("pip", None)]
)
def test_a_kind_is_recognised_by_its_program(program, kind):
    assert getattr(harnesses().running(program), "name", None) == kind


@pytest.mark.parametrize("kind", ["claude-code", "codex", "pi"])
def test_a_session_with_no_transcript_is_not_resumed(kind, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert harnesses().get(kind).resume(LAUNCH) is None


@pytest.mark.parametrize("said", ["", "[]x", '{"state": "asleep"}', '{"colour": 1}'])
def test_a_bad_report_changes_nothing_and_does_not_block_the_agent(said, tmp_path):
    file = tmp_path / "activity.json"
    (tmp_path / "router").mkdir()
    (tmp_path / "router/__init__.py").write_text("raise SystemExit(2)")
    argv, env = shlex.split(hook.command("command")), {activity.VARIABLE: str(file)}
    done = subprocess.run(argv, input=said, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, file.exists()) == (1, "", False)
    assert done.stderr.startswith("router: this report was not taken")


def test_a_subagents_hook_is_not_the_agents():
    assert kinds.load("claude-code").activity({"hook_event_name": "Stop", "agent_id": "a1"}) is None
