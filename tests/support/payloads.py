"""Small GitHub webhooks. Each builder gives `(event name, payload)`, later in time than the one before."""

import itertools
import time

REPO = "octo/repo"
_counter = itertools.count(1)
_EPOCH = int(time.time())


def tick():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_EPOCH + next(_counter)))


def ref(number, repo=REPO):
    return f"github:{repo}#{number}"


def _hook(name, action, by, repo, **parts):
    return name, {"action": action, "repository": {"full_name": repo}, "sender": {"login": by}, **parts}


def _issue(number, repo, title="A title", body="", author="octo", labels=(), state="open", section="issues"):
    at = tick()
    return {
        "number": number,
        "title": title,
        "body": body,
        "state": state,
        "user": {"login": author},
        "labels": [{"name": name} for name in labels],
        "html_url": f"https://github.com/{repo}/{section}/{number}",
        "created_at": at,
        "updated_at": at,
        "closed_at": at if state == "closed" else None,
    }


def _pull(number, repo, branch="feature", head="a" * 40, merged=False, **fields):
    pull = _issue(number, repo, section="pull", **fields)
    sides = {"head": {"ref": branch, "sha": head, "repo": {"full_name": repo}}, "base": {"ref": "main"}}
    return pull | sides | {"merged": merged, "merged_at": pull["closed_at"] if merged else None}


def _words(text, by, id=None):
    at, id = tick(), id or next(_counter)
    url = f"https://github.com/octo/repo/issues/1#comment-{id}"
    return {"id": id, "body": text, "user": {"login": by}, "html_url": url, "created_at": at, "updated_at": at}


def issue(action, number=15, by="octo", repo=REPO, label=None, **fields):
    state = "closed" if action == "closed" else "open"
    extra = {"label": {"name": label}} if label else {}
    extra |= {"changes": {"body": {"from": ""}}} if action == "edited" else {}
    fields.setdefault("labels", [label] if label else [])
    return _hook("issues", action, by, repo, issue=_issue(number, repo, state=state, **fields), **extra)


def pull(action, number=16, by="octo", repo=REPO, **fields):
    """`fields`: title, body, author, branch, head, merged."""
    state = "closed" if action == "closed" else "open"
    return _hook("pull_request", action, by, repo, pull_request=_pull(number, repo, state=state, **fields))


def comment(text, number=15, by="rev", repo=REPO, id=None, action="created", **fields):
    item = _issue(number, repo, **fields)
    return _hook("issue_comment", action, by, repo, issue=item, comment=_words(text, by, id))


def pull_comment(text, number=16, by="rev", repo=REPO, **fields):
    name, payload = comment(text, number, by, repo, section="pull", **fields)
    payload["issue"]["pull_request"] = {"html_url": payload["issue"]["html_url"]}
    return name, payload


def review(state, text="", number=16, by="rev", repo=REPO, **fields):
    words = _words(text, by)
    words |= {"state": state, "submitted_at": words["created_at"]}
    return _hook("pull_request_review", "submitted", by, repo, pull_request=_pull(number, repo, **fields), review=words)


def inline(text, path="app.py", line=3, number=16, by="rev", repo=REPO, **fields):
    words = _words(text, by) | {"path": path, "line": line}
    pull_request = _pull(number, repo, **fields)
    return _hook("pull_request_review_comment", "created", by, repo, pull_request=pull_request, comment=words)


def check_run(head="a" * 40, pulls=(), conclusion="failure", name="build", suite=1, repo=REPO):
    run = {
        "id": next(_counter),
        "name": name,
        "head_sha": head,
        "status": "completed",
        "conclusion": conclusion,
        "started_at": tick(),
        "completed_at": tick(),
        "check_suite": {"id": suite},
        "pull_requests": [{"number": number} for number in pulls],
    }
    return _hook("check_run", "completed", "ci-bot", repo, check_run=run)


def check_suite(head="a" * 40, pulls=(), suite=1, repo=REPO):
    run = {"id": suite, "head_sha": head, "status": "completed", "conclusion": "failure", "updated_at": tick()}
    run["pull_requests"] = [{"number": number} for number in pulls]
    return _hook("check_suite", "completed", "ci-bot", repo, check_suite=run)


def renamed(old, new):
    name, payload = _hook("repository", "renamed", "octo", new)
    payload["repository"]["updated_at"] = tick()
    return name, payload | {"changes": {"repository": {"name": {"from": old.rpartition("/")[2]}}}}
