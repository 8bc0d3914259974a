"""The webhooks that GitHub would send in the demo, cut down to the fields that matter."""

import hmac
import itertools
import json
import time
from typing import Any

import httpx

from registry.records import timestamp
from router.errors import RouterError

REPO, USER, ISSUE, PULL = "octo/repo", "octo", 15, 16
_WEB = f"https://github.com/{REPO}"


class GitHub:
    def __init__(self, http: httpx.Client, secret: str) -> None:
        self._http = http
        self._secret = secret
        self._ticks = itertools.count(int(time.time()))  # a second apart, as a forge's times are whole seconds
        self._issue = self._item(ISSUE, "issues", "Login fails on Mondays")
        self._pull = self._item(PULL, "pull", "Fix the weekday check")

    def comment(self, number: int, text: str) -> str:
        item = self._issue if number == ISSUE else self._pull | {"pull_request": {}}
        tick = next(self._ticks)
        url = f"{item['html_url']}#issuecomment-{tick}"
        comment = {"id": tick, "body": text, "user": {"login": USER}, "html_url": url, "created_at": timestamp(tick)}
        return self._send("issue_comment", action="created", issue=item, comment=comment)

    def describe_pull(self, action: str, body: str) -> str:
        self._pull |= {"body": body, "updated_at": timestamp(next(self._ticks))}
        branches = {"head": {"ref": "weekday-check", "sha": "5e" * 20}, "base": {"ref": "main"}}
        return self._send("pull_request", action=action, pull_request=self._pull | branches)

    def _item(self, number: int, folder: str, title: str) -> dict[str, Any]:
        now = timestamp(next(self._ticks))
        facts = {"number": number, "title": title, "body": "", "state": "open", "user": {"login": USER}}
        return facts | {"html_url": f"{_WEB}/{folder}/{number}", "created_at": now, "updated_at": now}

    def _send(self, event: str, **payload: object) -> str:
        """Returns the exchange, as one line to show."""
        body = json.dumps(payload | {"repository": {"full_name": REPO}, "sender": {"login": USER}}).encode()
        signature = "sha256=" + hmac.digest(self._secret.encode(), body, "sha256").hex()
        headers = {"Content-Type": "application/json", "X-GitHub-Event": event, "X-Hub-Signature-256": signature}
        answer = self._http.post("/webhooks/github", content=body, headers=headers)
        if answer.status_code != 202:
            raise RouterError(f"the webhook was answered with {answer.status_code}: {answer.text}")
        return f"POST /webhooks/github ({event}, signed): {answer.status_code}"
