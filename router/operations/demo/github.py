"""The demo's GitHub: one issue and its pull request, with the webhooks and the few API calls that the story needs."""

import hmac
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from registry.records import timestamp
from router import clock
from router.errors import RouterError

Json = dict[str, Any]

REPO, USER, BOT, ISSUE, PULL = "octo/repo", "octo", "octo-bot", 15, 16
_WEB = f"https://github.com/{REPO}"


class GitHub(ThreadingHTTPServer):
    """Serves the API on loopback. Set `webhooks` to a client of the router's listener before anybody acts."""

    webhooks: httpx.Client

    def __init__(self, secret: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self._secret = f"http://127.0.0.1:{self.server_port}", secret
        self._ticks = itertools.count(int(clock.now()))  # a second apart, as a forge's times are whole seconds
        self.issue = self._item(ISSUE, "issues", USER, title="Login fails on Mondays", body="Since the last release.")
        self.pull: Json = {}
        self.comments: dict[str, list[Json]] = {}  # by the path that lists them
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object, **__: object) -> None:
        """Print no traceback. An interrupt cuts requests short, and any other failure shows as a step that fails."""

    def label(self, name: str) -> str:
        self.issue["labels"] = [{"name": name}]
        return self._send("issues", action="labeled", issue=self.issue, label={"name": name})

    def edit_pull(self, body: str) -> str:
        self.pull |= {"body": body, "updated_at": self._now()}
        return self._send("pull_request", action="edited", pull_request=self.pull)

    def comment_inline(self, path: str, line: int, text: str) -> str:
        comment = self._add(f"pulls/{PULL}/comments", USER, body=text, path=path, line=line)
        return self._send("pull_request_review_comment", action="created", pull_request=self.pull, comment=comment)

    def merge(self) -> str:
        """Merge the pull request, and close the issue."""
        now = self._now()
        for item in (self.pull, self.issue):
            item |= {"state": "closed", "closed_at": now, "updated_at": now}
        self.pull |= {"merged": True, "merged_at": now}
        sent = self._send("pull_request", action="closed", pull_request=self.pull)
        self._send("issues", action="closed", issue=self.issue)
        return sent

    def answer(self, method: str, path: str, fields: Json) -> object:
        """Return the answer to an API call, or None for one that the demo does not play."""
        path = path.removeprefix(f"/repos/{REPO}").strip("/")
        match method, path.split("/"):
            case "GET", ["user"]:
                return {"login": BOT}
            case "GET", [""]:
                return {"default_branch": "main"}
            case "GET", ["pulls"]:
                return [self.pull] if self.pull else []
            case "GET", ["pulls", _]:
                return self.pull
            case "GET", [_, _, "comments"]:
                return self.comments.get(path, [])
            case "POST", ["pulls"]:
                return self._open_pull(fields)
            case "POST", ["issues", _, "comments"]:
                return self._add(path, BOT, **fields)
            case "POST", ["pulls", _, "comments", first, "replies"]:
                return self._add(f"pulls/{PULL}/comments", BOT, in_reply_to_id=int(first), **fields)
            case "PATCH", [_, "comments", number]:
                comment = next(one for listed in self.comments.values() for one in listed if str(one["id"]) == number)
                comment.update(fields)
                return comment
        return None

    def _open_pull(self, fields: Json) -> Json:
        branches = {side: {"ref": fields[side], "repo": {"full_name": REPO}} for side in ("head", "base")}
        self.pull = self._item(PULL, "pull", BOT, title=fields["title"], body=fields["body"], **branches)
        self._send("pull_request", action="opened", pull_request=self.pull)
        return self.pull

    def _item(self, number: int, folder: str, author: str, **fields: object) -> Json:
        facts = {"number": number, "state": "open", "user": {"login": author}, "html_url": f"{_WEB}/{folder}/{number}"}
        return facts | dict.fromkeys(("created_at", "updated_at"), self._now()) | fields

    def _add(self, listing: str, author: str, **fields: object) -> Json:
        tick = next(self._ticks)
        comment = {"id": tick, "user": {"login": author}, "created_at": timestamp(tick), **fields}
        comment["html_url"] = f"{_WEB}/{listing.removesuffix('/comments').replace('pulls', 'pull')}#comment-{tick}"
        self.comments.setdefault(listing, []).append(comment)
        return comment

    def _now(self) -> str:
        return timestamp(next(self._ticks))

    def _send(self, event: str, **payload: object) -> str:
        """Post a signed webhook, and return one line that describes the request and its answer."""
        body = json.dumps(payload | {"repository": {"full_name": REPO}, "sender": {"login": USER}}).encode()
        signature = "sha256=" + hmac.digest(self._secret.encode(), body, "sha256").hex()
        headers = {"Content-Type": "application/json", "X-GitHub-Event": event, "X-Hub-Signature-256": signature}
        answer = self.webhooks.post("/webhooks/github", content=body, headers=headers)
        if answer.status_code != 202:
            raise RouterError(f"the webhook was answered with {answer.status_code}: {answer.text}")
        return f"POST /webhooks/github ({event}, signed): {answer.status_code}"


class _Handler(BaseHTTPRequestHandler):
    server: GitHub

    def do_GET(self) -> None:
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        answer = self.server.answer(self.command, self.path.partition("?")[0], fields)
        self.send_response(404 if answer is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"message": "Not Found"} if answer is None else answer).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        """Keep requests off the user's terminal."""
