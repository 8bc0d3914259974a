"""Lists the router's public names, one a line. It looks only where a user's program could, and at no internal module.

A line that starts with `requires` names something that a caller must give.
"""

import inspect
import json
import re
import typing
from contextlib import closing
from pathlib import Path
from unittest import mock

import click

import registry
import router.harnesses
from router.cli.main import main
from router.harnesses.transcripts import Transcripts
from tests.release import state
from tests.support import payloads
from tests.support.coordinator import Tools, pane_environment
from tests.support.ports import free_port
from tests.support.seat import SECRET, signed
from tests.support.waiting import until

HERE = Path(__file__).parent
LEAD, CHILD = payloads.ref(15), "local:hinge"


def in_code():
    """The commands with their options, and the Python names with their arguments."""
    with mock.patch.object(click.Command, "main", autospec=True) as run, mock.patch("sys.argv", ["router"]):
        main()
    yield from _command("router", run.call_args.args[0])
    for module in (registry, router.harnesses):
        for name in module.__all__:
            yield from _python(f"{module.__name__}.{name}", getattr(module, name))
    yield from _python("router.harnesses.transcripts.Transcripts", Transcripts)


def of_seat(seat):
    """The JSON, routes, metrics and MCP tools of a seat that has a release's state."""
    pane = state.reopen_pane(seat)
    seat.configure(metrics={"listen": f"127.0.0.1:{free_port()}"}, routing={"max_agents": 9})
    seat.serve().hears(LEAD, "not yet planned")
    yield from _routes(seat)
    for words in COMMANDS:
        done = seat.run(*words.split(), "--format", "json", status=None)
        yield from shape(f"router {words}", json.loads(done.stdout))
    for words in ("sessions pause github:octo/repo#99", "sessions pause nonsense", "--version"):
        yield f"router {words} exits {seat.run(*words.split(), status=None).returncode}"
    with closing(Tools(seat, pane_environment(seat, pane))) as tools:
        for name, tool in tools.listed().items():
            yield from _tool(f"tool {name}", tool.input_schema)
        for name in ("list", "list_seats", "tasks"):
            yield from shape(f"tool {name}", tools(name))
    seat.stop()
    seat.configure(repos=[{"forge": "polled", "name": "octo/repo1"}])
    metrics = seat.serve().http.get(f"http://{seat.config['metrics']['listen']}/metrics").text
    yield from (f"metric {name}" for name in re.findall(r"^# TYPE (router_.*)", metrics, re.MULTILINE))
    yield from (f"metric {name}" for name in re.findall(r'^(router_\w+\{(?!le=)\w+)="', metrics, re.MULTILINE))


COMMANDS = [
    "sessions list",
    f"sessions show {LEAD}",
    f"sessions children {LEAD}",
    f"sessions inspect {CHILD}",
    f"sessions compactions {LEAD}",
    f"sessions tasks --ref {LEAD}",
    f"sessions spawn --name latch --parent {LEAD}",
    f"sessions wait {CHILD} --timeout 0",
    f"loop status {LEAD}",
    f"loop advance {LEAD}",
    f"explain {LEAD}",
    "events list",
    "inbox",
    "approvals list",
    "seats list",
    "doctor",
]


def of_webhooks(seat):
    """The key of each sample webhook's event, by which a replay is known after an upgrade."""
    entry = {"url": "https://forge.test", "secret_file": "secret"}
    seat.configure(forges={kind: entry | {"kind": kind} for kind in ("gitea", "gitlab")})
    seat.serve()
    for number, line in enumerate((HERE / "webhooks.jsonl").read_text().splitlines(), 1):
        forge, name, payload = json.loads(line)
        headers = signed(name, body := json.dumps(payload).encode())
        signature = headers["x-hub-signature-256"].removeprefix("sha256=")
        gitea = {"x-gitea-event": name, "x-gitea-signature": signature}
        headers = {"github": headers, "gitea": gitea, "gitlab": {"x-gitlab-token": SECRET}}[forge]
        answer = seat.http.post(f"{seat.url}/webhooks/{forge}", content=body, headers=headers)
        yield from shape(f"POST /webhooks/{forge} {answer.status_code}", answer.json())
        yield from (f"webhook {number:02} is {key}" for key in answer.json()["events"])


def of_cluster(team):
    """What a seat keeps in NATS, and its answers to another seat's requests."""
    team.serve(seat := team.one_node().worker("desk"))
    seat.post(payloads.issue("labeled", label="agent"))
    seat.hears(LEAD, "A title")
    until(lambda: seat.json("seats", "list")["seats"][0]["online"], "a heartbeat")
    return team.jetstream(_in_nats)


def shape(name, value, path=""):
    """The keys of a JSON value, at every depth."""
    if isinstance(value, list):
        for item in value:
            yield from shape(name, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from shape(name, item, f"{path}.{key}")
    elif value is not None:
        yield f"{name}: {path} {'number' if type(value) in (int, float) else type(value).__name__}"


def _command(name, command):
    yield name
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for param in command.params:
        words = [f"argument {arguments.index(param) + 1}"] if param in arguments else param.opts + param.secondary_opts
        yield from (f"{name}: {word}{' (a flag)' * getattr(param, 'is_flag', False)}" for word in words)
        yield from (f"{name}: {words[0]} {choice}" for choice in getattr(param.type, "choices", ()))
        if param.required:
            yield f"requires {name}: {words[0]}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from _command(f"{name} {word}", command.get_command(context, word))


def _python(name, value):
    yield name
    if typing.get_origin(value) is typing.Literal:
        yield from (f"{name}: {choice}" for choice in typing.get_args(value))
    elif inspect.isclass(value):
        yield from (f"{name}: is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception))
        ours = [base for base in value.__mro__ if base.__module__.startswith(("router", "registry"))]
        for member in {member for base in ours for member in vars(base)}:
            if member == "__init__" or not member.startswith("_"):
                yield from _python(f"{name}.{member}", getattr(value, member))
    elif inspect.isfunction(value) or inspect.ismethod(value):
        params = [param for param in inspect.signature(value).parameters.values() if param.name != "self"]
        for place, param in enumerate(params, 1):
            default = f" = {param.default!r}" if isinstance(param.default, str | int | None) else ""
            yield f"{name}: {'keyword' if param.kind is param.KEYWORD_ONLY else place} {param.name}{default}"
            if param.default is param.empty:
                yield f"requires {name}: {param.name}"


def _tool(name, schema):
    yield name
    for argument, about in schema["properties"].items():
        yield f"{name}: {argument}"
        yield from (f"{name}: {argument} {choice}" for choice in about.get("enum", ()))
    yield from (f"requires {name}: {argument}" for argument in schema.get("required", ()))


def _routes(seat):
    thread = f"/api/threads/{seat.facts['thread']['id']}"
    pages = ["/", "/board", f"/item?ref={CHILD}", "/events", "/agents", "/inbox", "/chat", "/static/console.css"]
    pages += [f"/chat/{seat.facts['thread']['id']}"]
    lists = [f"/api/{name}" for name in ("threads", "notices", "claims", "approvals", "records", "events")]
    asked = [("GET", path, {}) for path in (*pages, *lists, thread, f"{thread}/messages", "/signin?code=used")]
    asked += [("POST", f"/api/records/{verb}", {"ref": payloads.ref(21)}) for verb in ("pause", "resume", "close")]
    asked += [("POST", f"/api/approvals/none/{verb}", {}) for verb in ("approve", "deny")]
    asked += [("POST", f"{thread}/messages", {"text": "And now?"}), ("POST", f"{thread}/stop", {})]
    asked += [("POST", "/api/threads", {}), ("POST", "/api/events/retry", {}), ("POST", "/api/signout", {})]
    for method, path, body in asked:
        answer = state.ask_console(seat, method, path, **body)
        yield (name := f"{method} {path} {answer.status_code}")
        if "json" in answer.headers.get("content-type", ""):
            yield from shape(name, answer.json())
    yield from shape("GET /healthz", seat.http.get(f"{seat.url}/healthz").json())


_CHILD = {"ref": "local:far", "parent": LEAD, "depth": 1, "title": "", "harness": "mine", "cwd": "/", "message": ""}
REQUESTS = [
    {"type": "place", "wish": {"ref": "local:far", "harness": "", "usual_harness": "mine", "repo": None, "cwd": "/"}},
    {"type": "open", "child": _CHILD, "actor": "octo"},
    {"type": "say", "ref": "local:far", "text": "Hello", "actor": "octo"},
    {"type": "look", "refs": [LEAD]},
    {"type": "examine", "ref": LEAD, "limit": 1},
    {"type": "interrupt", "ref": LEAD},
    {"type": "end", "ref": "local:far", "reason": "done"},
    {"type": "remove", "ref": "local:far", "by_agent": False},
]


async def _in_nats(js):
    streams = await js.streams_info()
    lines = [f"stream {stream.config.name}: {subject}" for stream in streams for subject in stream.config.subjects]
    event = await js.get_msg("router-events", 1)
    lines += [f"subject {event.subject}", *(f"header {name}" for name in event.headers)]
    lines += shape("event", json.loads(event.data))
    for name in ("router-claims", "router-seats"):
        for key in await (bucket := await js.key_value(name)).keys():
            lines += shape(f"{name} {key.partition('.')[0]}", json.loads((await bucket.get(key)).value))
    await js._nc.request("router.seats.desk.awake", b"", 60)
    for request in REQUESTS:
        reply = json.loads((await js._nc.request("router.seats.desk.errand", json.dumps([request]).encode(), 60)).data)
        assert not reply["error"], (request, reply)
        lines += shape(f"errand {request['type']}", reply)
    return lines
