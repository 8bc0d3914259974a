"""Small signed deliveries, handed straight to `receive`."""

import hmac
import json

from router.config.settings import ForgeConfig
from router.forges.receiving import receive

SECRET = "s3cret"
FORGES = {
    "github": ForgeConfig("github"),
    "gitea": ForgeConfig("gitea", url="http://git.test:3000"),
    "gitlab": ForgeConfig("gitlab", url="https://lab.test"),
}
T0, T1, T2 = (f"2026-01-05T09:00:0{second}Z" for second in range(3))
AT0, AT1, AT2 = range(1767603600, 1767603603)


def headers_for(forge, kind, signed, secret=SECRET):
    signature = hmac.digest(secret.encode(), signed, "sha256").hex()
    return {
        "github": {"x-github-event": kind, "x-hub-signature-256": f"sha256={signature}"},
        "gitea": {"x-gitea-event": kind, "x-gitea-signature": signature},
        "gitlab": {"x-gitlab-token": secret},
    }[forge]


def send(forge, kind, payload):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return receive("hub", FORGES[forge], [SECRET], headers_for(forge, kind, body), body)


def hook(action=None, sender="rev", **parts):
    """In the shape of GitHub and Gitea."""
    return {"action": action, "repository": {"id": 9, "full_name": "Octo/repo"}, "sender": {"login": sender}, **parts}


def issue(**fields):
    usual = {"number": 15, "title": "Crash", "body": "It does.", "user": {"login": "octo"}, "state": "open"}
    return usual | {"labels": [], "html_url": "https://x.test/15", "created_at": T0, "updated_at": T1} | fields


def pull(**fields):
    head = {"ref": "fix", "sha": "abc", "repo": {"full_name": "octo/repo"}}
    return issue(number=16, head=head, base={"ref": "main"}) | fields


def comment(**fields):
    usual = {"id": 7, "body": "Hello", "user": {"login": "rev"}, "html_url": "https://x.test/c7"}
    return usual | {"created_at": T0, "updated_at": T0} | fields


def check(**fields):
    return {"id": 1, "name": "test", "head_sha": "abc", "status": "completed", "conclusion": "failure"} | fields


def status(**fields):
    return {"id": 1, "sha": "abc", "context": "ci", "state": "failure", "created_at": T0} | fields


def lab_hook(kind, attributes, **parts):
    project = {"id": 9, "path_with_namespace": "group/sub/repo"}
    user = {"id": 2, "username": "rev"}
    return {"object_kind": kind, "project": project, "user": user, "object_attributes": attributes, **parts}


def lab_issue(**fields):
    usual = {"iid": 7, "title": "Crash", "description": "It does.", "state": "opened", "author_id": 1}
    return usual | {"url": "https://lab.test/7", "created_at": T0, "updated_at": T1} | fields


def lab_request(**fields):
    branches = {"source_branch": "fix", "target_branch": "main", "source_project_id": 9, "target_project_id": 9}
    return lab_issue(**branches, last_commit={"id": "abc"}) | fields


def lab_note(**fields):
    return {"id": 3, "note": "Hello", "created_at": T0, "updated_at": T0} | fields


def lab_pipeline(**fields):
    return {"id": 31, "status": "failed", "sha": "abc", "ref": "fix", "finished_at": T1} | fields
