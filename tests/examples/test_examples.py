import re
import subprocess
import sys
from pathlib import Path

import pytest

from registry import Store
from router.config import load
from router.harnesses import Harnesses
from tests.support.payloads import ref

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.toml")), ids=lambda file: file.name)
def test_an_example_config_loads(file):
    config = load(file)
    assert config.forges
    assert Harnesses(config).get(config.routing.harness)


def test_the_manuals_use_of_the_registry_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "docs/records.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
    (record,) = Store(tmp_path / "sessions").scan().records
    assert (record.data["team"], str(record.endpoints[0].ref)) == ("search", ref(16))


def send_comment(seat, forge, secret_file):
    options = ["--author", "octo", "--secret-file", secret_file, "--url", f"{seat.url}/webhooks/{forge}"]
    argv = [sys.executable, EXAMPLES / "send-comment.py", "octo/repo", "15", "Hello there", *options]
    return subprocess.run(argv, env=seat.env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("forge", "item"), [("github", ref(15)), ("home", "gitea:git.example.com/octo/repo#15")])
def test_the_test_comment_reaches_the_pane(seat, forge, item):
    seat.configure(forges={"home": {"kind": "gitea", "url": "https://git.example.com", "secret_file": "secret"}})
    seat.serve().adopt(item)
    assert send_comment(seat, forge, seat.home / "secret").stdout.startswith("202")
    assert "> Hello there" in seat.hears(item, "Hello")


def test_a_refused_test_comment_says_why(seat):
    (seat.work / "wrong").write_text("wrong")
    refused = send_comment(seat.serve(), "github", seat.work / "wrong")
    assert refused.returncode == 1
    assert "bad signature" in refused.stderr
