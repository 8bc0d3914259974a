"""Saves a seat's state folder as text with no path or port of this machine in it, and restores it for a test."""

import json
import shlex
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

from tests.support import agent
from tests.support.ports import free_port
from tests.support.waiting import until

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/inbox.sql"))


def save(seat, forge, facts, release):
    """`facts` are what a test must know and cannot ask the router, such as a console token."""

    def write(name, text):
        for placeholder, value in _places(seat, forge).items():
            text = text.replace(value, placeholder)
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        (release / name).write_text(text)

    seat.configure(server={"listen": ""}, console={"listen": ""}, tmux={"socket": ""})
    paths = {path.relative_to(seat.folder): path for path in sorted(seat.home.rglob("*"))}
    for name, path in paths.items():
        if path.is_file() and ".lock" not in str(name) and "sqlite3" not in path.name:
            write(name, path.read_text())
    folders = [str(name) for name, path in paths.items() if path.is_dir()]
    write("facts.json", json.dumps(facts | {"folders": folders}, indent=2) + "\n")
    with closing(sqlite3.connect(seat.home / "inbox.sqlite3")) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        write("inbox.sql", "\n".join([*map(_readable, db.iterdump()), f"PRAGMA user_version = {version};\n"]))


def restore(seat, forge, release):
    """Puts the saved state in the seat's home, with its own ports and tmux server. Sets `seat.facts`."""

    def read(path):
        text = path.read_text()
        for placeholder, value in _places(seat, forge).items():
            text = text.replace(placeholder, value)
        return text

    seat.facts = json.loads(read(release / "facts.json"))
    for name in seat.facts["folders"]:
        (seat.folder / name).mkdir(mode=0o700, exist_ok=True)
    for path in filter(Path.is_file, (release / "home").rglob("*")):
        (seat.folder / path.relative_to(release)).write_text(read(path))
    with closing(sqlite3.connect(seat.home / "inbox.sqlite3")) as db:
        db.executescript("PRAGMA journal_mode = WAL;" + read(release / "inbox.sql"))
    own = {name: seat.config[name] for name in ("server", "tmux")}
    seat.config = tomllib.loads((seat.home / "config.toml").read_text())
    seat.configure(**own, console={"listen": f"127.0.0.1:{free_port()}"})
    return seat


def reopen_pane(seat):
    """Starts the saved agent's pane again, with the variables and pane options that the release gave it."""
    saved = seat.facts["pane"]
    variables = [f"{name}={value}" for name, value in (seat.env | saved["env"]).items()]
    pane = seat.tmux.session(
        saved["session"], ["env", *variables, *agent.argv(seat.log_of(saved["env"]["ROUTER_REF"]))]
    )
    until(lambda: "READY" in seat.tmux.run("capture-pane", "-p", "-t", pane), "the agent to start")
    for name, value in map(shlex.split, saved["options"]):
        seat.tmux.run("set-option", "-pF", "-t", pane, name, "#{pane_pid}" if value.isdigit() else value)
    return pane


def ask_console(seat, method, path, **body):
    url, token = f"http://{seat.config['console']['listen']}{path}", seat.facts["token"]
    headers = {"authorization": f"Bearer {token}"}
    return seat.http.request(method, url, headers=headers, json=body if method == "POST" else None)


def _places(seat, forge):
    return {"@ROOT@": str(seat.folder), "@PYTHON@": sys.executable, "@AGENT@": agent.__file__, "@FORGE@": forge.url}


def _readable(statement):
    """A dump spells a blob in hex, and ours hold JSON."""
    head, found, rest = statement.partition(",X'")
    digits, _, tail = rest.partition("'")
    text = bytes.fromhex(digits).decode().replace("'", "''")
    return f"{head},CAST('{text}' AS BLOB){tail}" if found else statement
