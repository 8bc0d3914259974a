"""A real Gitea on loopback, and the things that people do on it."""

import base64
import itertools
import re
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.ports import free_port
from tests.support.tools import SYSTEM_PATH, tool
from tests.support.waiting import until

USERS = ("octo", "rev")
PASSWORD = "only-for-tests-1"
_names = itertools.count(1)
_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    kind = "gitea"

    def __init__(self, url, tokens):
        self.url, self.tokens, self.token = url, tokens, tokens["octo"]
        self.http = httpx.Client(base_url=f"{url}/api/v1/", timeout=60, trust_env=False)

    def call(self, method, path, by="octo", **body):
        reply = self.http.request(
            method, path, json=body or None, headers={"Authorization": f"token {self.tokens[by]}"}
        )
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def new_repo(self):
        name = f"repo{next(_names)}"
        self.call("POST", "user/repos", name=name, auto_init=True, private=True)
        self.call("PUT", f"repos/octo/{name}/collaborators/rev", permission="write")
        return GiteaRepo(self, f"octo/{name}")


class GiteaRepo:
    def __init__(self, server, name):
        self.server, self.name = server, name

    def ref(self, number):
        return f"gitea:{self.server.url.removeprefix('http://')}/{self.name}#{number}"

    def call(self, method, path, by="octo", **body):
        return self.server.call(method, f"repos/{self.name}/{path}".rstrip("/"), by, **body)

    def open_issue(self, title="An issue", body="", by="octo"):
        return self.call("POST", "issues", by, title=title, body=body)["number"]

    def commit(self, path, text, **where):
        """Adds a file on `branch`, or on a `new_branch`, and gives the commit."""
        content = base64.b64encode(text.encode()).decode()
        return self.call("POST", f"contents/{path}", content=content, **where)["commit"]["sha"]

    def open_pull(self, body="", branch="work", title="A change"):
        self.commit(f"{branch}.txt", "one\ntwo\n", new_branch=branch)
        return self.call("POST", "pulls", title=title, body=body, head=branch, base="main")["number"]

    def comment(self, number, text, by="rev"):
        return self.call("POST", f"issues/{number}/comments", by, body=text)["id"]

    def edit(self, number, by="octo", **fields):
        self.call("PATCH", f"issues/{number}", by, **fields)

    def label(self, number, name, by="octo"):
        known = {label["name"]: label["id"] for label in self.call("GET", "labels")}
        label = known.get(name) or self.call("POST", "labels", name=name, color="#00aabb")["id"]
        self.call("POST", f"issues/{number}/labels", by, labels=[label])

    def review(self, number, verdict, text="", inline=(), by="rev"):
        """`inline` holds (path, line, text). The verdict PENDING leaves a draft."""
        comments = [{"path": path, "new_position": line, "body": words} for path, line, words in inline]
        return self.call("POST", f"pulls/{number}/reviews", by, event=verdict, body=text, comments=comments)["id"]

    def submit(self, number, draft, verdict, text):
        self.call("POST", f"pulls/{number}/reviews/{draft}", "rev", event=verdict, body=text)

    def reply(self, number, review, path, line, text):
        """In a review's inline thread, which only the web pages can do."""
        with httpx.Client(base_url=self.server.url, timeout=60, trust_env=False) as browser:
            browser.post("/user/login", data={"user_name": "rev", "password": PASSWORD})
            page = f"/{self.name}/pulls/{number}"
            form = {"_csrf": re.search(r"csrfToken: '(.*?)'", browser.get(page).text)[1], "origin": "timeline"}
            form |= {"side": "proposed", "path": path, "line": line, "reply": review, "single_review": "true"}
            assert browser.post(f"{page}/files/reviews/comments", data=form | {"content": text}).is_success

    def edit_comment(self, comment, text):
        self.call("PATCH", f"issues/comments/{comment}", "rev", body=text)

    def delete_comment(self, comment):
        self.call("DELETE", f"issues/comments/{comment}")

    def said(self, number):
        """The texts of an item's comments, and then of its inline ones."""
        comments = self.call("GET", f"issues/{number}/comments")
        if self.call("GET", f"issues/{number}")["pull_request"]:
            for review in self.call("GET", f"pulls/{number}/reviews"):
                comments += self.call("GET", f"pulls/{number}/reviews/{review['id']}/comments")
        return [comment["body"] for comment in comments]

    def rename(self, name):
        self.name = self.call("PATCH", "", name=f"{name}{next(_names)}")["full_name"]

    def installed_hooks(self):
        return [hook["config"]["url"] for hook in self.call("GET", "hooks")]

    def status(self, number, state, context="ci/test"):
        head = self.call("GET", f"pulls/{number}")["head"]["sha"]
        self.call("POST", f"statuses/{head}", state=state, context=context, description="2 tests failed")

    def merge(self, number):
        until(lambda: self.call("GET", f"pulls/{number}")["mergeable"], "the merge check")
        self.call("POST", f"pulls/{number}/merge", Do="merge")


@contextmanager
def running_gitea(folder):
    port = free_port()
    (folder / "app.ini").write_text(_SETTINGS.format(port=port))
    command = [tool("gitea"), "-w", folder, "-c", folder / "app.ini"]
    # A zone other than UTC, because Gitea writes its times in the server's own.
    env = {"PATH": f"{tool('git').parent}:{SYSTEM_PATH}", "HOME": str(folder), "TZ": "Asia/Kolkata"}

    def admin(*words):
        return subprocess.run([*command, *words], env=env, check=True, capture_output=True, text=True).stdout

    admin("migrate")
    tokens = {}
    for user in USERS:
        account = ["--username", user, "--password", PASSWORD, "--email", f"{user}@example.test"]
        tokens[user] = admin("admin", "user", "create", *account, "--must-change-password=false", "--access-token")
        tokens[user] = tokens[user].split("successfully created...")[1].split()[0]
    with (
        (folder / "gitea.log").open("w") as log,
        subprocess.Popen([*command, "web"], env=env, stdout=log, stderr=log) as web,
    ):
        gitea = Gitea(f"http://127.0.0.1:{port}", tokens)
        try:
            until(lambda: _answers(gitea), "Gitea to answer", timeout=90)
            yield gitea
        finally:
            gitea.http.close()
            web.kill()


def _answers(gitea):
    try:
        return gitea.http.get("version").is_success
    except httpx.TransportError:
        return False
