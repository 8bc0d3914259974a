import pytest

from router.console import api, pages, tokens
from tests.support.console import Listener
from tests.support.seat import Seat
from tests.support.tmux import Tmux

ROUTES = [
    (method, route.path.replace("{id}", "x")) for route in (*pages.ROUTES, *api.ROUTES) for method in route.methods
]
TESTERS = ("/chat", "/inbox", "/static/", "/api/threads", "/api/notices")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    tmux = Tmux()
    seat = Seat(tmp_path_factory.mktemp("guards"), tmux)
    seat.configure(console={"url": "https://Router.example:443"})
    listeners = Listener(seat, "human"), Listener(seat, "tester")
    seat.serve()
    yield listeners
    seat.close()
    tmux.stop()


@pytest.fixture
def human(served):
    return served[0]


@pytest.fixture
def tester(served):
    return served[1]


def signin(listener):
    return "/signin?" + listener.link().partition("?")[2]


def cookie_of(listener):
    return {"cookie": listener.bare("GET", signin(listener)).headers["set-cookie"].partition(";")[0]}


def refusal(answer):
    return answer.status_code, answer.json()["error"]


def test_everything_is_401_without_a_pass(served):
    for listener in served:
        for method, path in [*ROUTES, ("GET", "/static/console.js"), ("PUT", "/nowhere"), ("POST", "/api/signout")]:
            assert refusal(listener.bare(method, path)) == (401, "signed-out"), path
        for header in ("Bearer", "Bearer wrong", f"Basic {listener.token}", "Bearer é".encode("latin-1")):
            assert listener.bare("GET", "/api/threads", headers={"authorization": header}).status_code == 401


def test_the_webhook_listener_has_no_console(human):
    for path in ("/", "/board", "/api/claims", signin(human)):
        answer = human.seat.http.get(human.seat.url + path, headers={"authorization": f"Bearer {human.token}"})
        assert answer.status_code == 404
    assert human.ask("POST", "/webhooks/github").status_code == 404


def test_a_link_works_once_and_is_no_token(human):
    path = signin(human)
    assert human.ask("GET", "/board", {"authorization": f"Bearer {path.partition('=')[2]}"}).status_code == 401
    assert human.bare("GET", f"/signin?code={human.token}").status_code == 401
    first = human.bare("GET", path)
    assert (first.status_code, first.headers["location"]) == (303, "/")
    assert "HttpOnly" in first.headers["set-cookie"] and "SameSite=lax" in first.headers["set-cookie"]
    assert human.bare("GET", path).status_code == 401


def test_a_used_link_leads_in_a_browser_that_is_signed_in(human):
    again = human.bare("GET", "/signin?code=used", headers=cookie_of(human))
    assert again.status_code == 303 and "set-cookie" not in again.headers


def test_a_link_expires(human, monkeypatch):
    monkeypatch.setitem(tokens.LIFETIMES, "link", -1)
    assert human.bare("GET", signin(human)).status_code == 401


def test_no_secret_is_stored_or_logged(human):
    secrets = [human.token, signin(human).partition("=")[2], cookie_of(human)["cookie"].partition("=")[2]]
    kept = b"".join(path.read_bytes() for path in human.seat.home.glob("inbox.*")) + human.seat.log.encode()
    assert b"console passes" in kept
    assert not any(secret.encode() in kept for secret in secrets)


def test_no_pass_works_on_the_other_listener(served):
    for mine, other in (served, served[::-1]):
        name, value = cookie_of(other)["cookie"].partition("=")[0], cookie_of(mine)["cookie"].partition("=")[2]
        assert other.ask("GET", "/api/threads", {"authorization": f"Bearer {mine.token}"}).status_code == 401
        assert other.bare("GET", "/api/threads", headers={"cookie": f"{name}={value}"}).status_code == 401
        assert other.bare("GET", signin(mine)).status_code == 401


def test_the_tester_is_refused_all_that_is_the_owners(human, tester):
    posing = {"x-principal": "human", "x-forwarded-user": "human", "x-forwarded-port": str(human.port)}
    owners = [(method, path) for method, path in ROUTES if path != "/" and not path.startswith(TESTERS)]
    assert {"/api/claims", "/api/approvals", "/api/records", "/board", "/item"} <= {path for _, path in owners}
    for method, path in [*owners, ("DELETE", "/api/claims"), ("GET", "/api/claims?a=b")]:
        assert refusal(tester.ask(method, path, posing | cookie_of(human))) == (403, "tester-refused"), path
    for choice in ({"harness": "codex"}, {"repo": "github:octo/repo"}):
        assert refusal(tester.ask("POST", "/api/threads", json=choice)) == (403, "tester-refused")
    assert refusal(tester.ask("POST", "/api/threads", json={"owner": "human"})) == (400, "bad-request")


def test_only_its_own_names_are_answered(human, tester):
    for host in ("elsewhere.example", f"elsewhere.example:{human.port}", f"127.0.0.1:{tester.port}"):
        assert refusal(human.ask("GET", "/api/claims", {"host": host})) == (403, "bad-host")
    for host in (f"LocalHost:{human.port}", "router.example"):
        assert human.ask("GET", "/api/claims", {"host": host}).status_code == 200
    assert refusal(tester.ask("GET", "/api/threads", {"host": "router.example"})) == (403, "bad-host")
    assert human.link().startswith("https://Router.example:443/signin?code=")
    assert "Secure" in human.bare("GET", signin(human), headers={"host": "router.example"}).headers["set-cookie"]


def test_a_write_from_another_site_is_refused(human, tester):
    cookie = cookie_of(human)
    for origin in ({}, {"origin": "null"}, {"origin": "https://elsewhere.example"}, {"origin": tester.url}):
        for path in ("/api/events/retry", "/api/signout"):
            assert refusal(human.bare("POST", path, headers=cookie | origin)) == (403, "bad-origin")
    for origin in (human.url, "https://router.example"):
        assert human.bare("POST", "/api/events/retry", headers=cookie | {"origin": origin}).status_code == 200


def test_every_answer_has_the_policy_and_is_not_stored(human):
    html = {"accept": "text/html"}
    for answer in (
        human.ask("GET", "/board"),
        human.ask("GET", "/api/claims"),
        human.ask("GET", "/nowhere", html),
        human.bare("GET", "/board", headers=html),
    ):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"


def test_claims_take_no_argument_and_no_other_method(human):
    for query in ("thread=x", "x", "x="):
        assert refusal(human.ask("GET", f"/api/claims?{query}")) == (400, "bad-request")
    for method in ("POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"):
        answer = human.ask(method, "/api/claims")
        assert (answer.status_code, answer.headers["allow"]) == (405, "GET")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/api/threads", b"{", 400, "not the JSON"),
        ("/api/threads", b'{"text": "\xff"}', 400, "not the JSON"),
        ("/api/threads", b'{"text": 1}', 400, "$.text"),
        ("/api/threads", b'{"harness": "nope"}', 400, "no harness"),
        ("/api/threads", b'{"repo": "github:octo/repo"}', 400, "no checkout"),
        ("/api/threads", b'{"text": "%s"}' % (b"a" * 20_000), 400, "16 KiB"),
        ("/api/threads", b" " * 140_000, 413, "128 KiB"),
        ("/api/threads/nope/messages", b'{"text": "a"}', 404, "no such thread"),
        ("/api/records/pause", b'{"ref": "nonsense"}', 400, "not a ref"),
        ("/api/records/pause", b'{"ref": "github:octo/repo#1"}', 404, "no record"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_its_cause(human, path, body, status, words):
    answer = human.ask("POST", path, content=body)
    assert answer.status_code == status and words in answer.json()["message"]
    assert human.get("/api/threads") == []


def test_the_commands_give_and_end_passes(seat):
    assert "tester_listen" in seat.run("console", "token", "--tester", status=2).stderr
    human, tester = Listener(seat, "human"), Listener(seat, "tester")
    seat.serve()
    tester.token = seat.run("console", "token", "--tester").stdout.strip()
    assert tester.get("/api/threads") == []
    link = seat.run("console", "url").stdout.strip()
    assert human.bare("GET", link.removeprefix(human.url)).status_code == 303
    cookie = cookie_of(human)
    seat.run("console", "revoke")
    assert human.ask("GET", "/board").status_code == human.bare("GET", "/board", headers=cookie).status_code == 401
    assert tester.get("/api/threads") == []
