"""A git worktree for each conversation. No branch is ever deleted, and none is moved off a commit of its own."""

import itertools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from registry import Ref
from router.errors import Undeliverable
from router.events import Item
from router.forges import forge_of
from router.text import one_line, quote

TIMEOUT = 120
_PLACE_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_NO_HOOKS = "core.hooksPath=/dev/null"  # they may be a stranger's, from a pull request, and would have our secrets


class GitError(Undeliverable):
    """git failed, and says why."""


@dataclass(frozen=True)
class Worktree:
    path: Path

    def prepare(self, checkout: Path, ref: Ref, pull: Item | None = None) -> str:
        """Make it, or take up what is left of it. Returns what its agent should know. `pull` is for a pull request."""
        start = _pull_head(checkout, ref, pull) if pull else _default_head(checkout, ref)
        if not self.exists():
            self._add(checkout, _branch_names(checkout, ref, pull), start)
        if not self._has_changes():
            _ask(self.path, "merge", "--ff-only", start)
        branch = _ask(self.path, "branch", "--show-current") or "(none)"
        notes = [f"[router] Your folder is a git worktree of your own, on this branch:\n{quote(branch)}"]
        if self._has_changes() or _git(self.path, "rev-parse", "HEAD") != start:
            notes.append("[router] You continue old work that was left there: see `git status` and `git log`.")
        if pull and pull.branch and not pull.fork and branch != pull.branch:
            push = quote(f"git push origin HEAD:{pull.branch}")
            notes.append(f"[router] The pull request's own branch is in use in another worktree. Push with:\n{push}")
        return "\n".join(notes)

    def exists(self) -> bool:
        return (self.path / ".git").is_file()

    def checkout(self) -> Path | None:
        """The main checkout, if this folder is the top of one or of any of its worktrees."""
        if not (self.path / ".git").exists():
            return None
        common = _ask(self.path, "rev-parse", "--path-format=absolute", "--git-common-dir")
        return Path(common).parent if common else None

    @property
    def set_up_mark(self) -> Path:
        """A file that git removes with the worktree, and that is no part of it."""
        return Path(_git(self.path, "rev-parse", "--absolute-git-dir")) / "router-set-up"

    def remove(self) -> str:
        """Returns why it stays, or "" once it is gone."""
        try:
            if not self.exists():
                return ""
            if unsaved := self._unsaved():
                return f"it has {unsaved}"
            _git(self.path, "worktree", "remove", str(self.path))
        except GitError as error:
            return str(error)
        return ""

    def _unsaved(self) -> str:
        """An agent may keep clones or worktrees of its own in an ignored folder, which git would delete unseen."""
        if self._has_changes():
            return "uncommitted work"
        heads = ("HEAD",) if self.exists() else ("--all",)  # a worktree's branches outlive it, and a clone's do not
        if _git(self.path, "rev-list", "-1", *heads, "--not", "--remotes", "--glob=refs/router"):
            return "unpushed commits"
        ignored = _git(self.path, "ls-files", "-z", "--others", "--ignored", "--exclude-standard").split("\0")
        for name in ignored:
            if name.endswith("/") and (unsaved := Worktree(self.path / name)._unsaved()):
                return f"{unsaved} in {one_line(name)}"
        return ""

    def _has_changes(self) -> bool:
        return bool(_git(self.path, "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"))

    def _add(self, checkout: Path, names: list[str], start: str) -> None:
        if not self.path.exists():
            _ask(checkout, "worktree", "remove", str(self.path))  # git may still list one that was deleted by hand
        listing = _git(checkout, "worktree", "list", "--porcelain")
        in_use = re.findall(r"^branch refs/heads/(.*)", listing, re.MULTILINE)
        numbered = (f"{names[-1]}-{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain(names, numbered) if name not in in_use)
        if not _commit(checkout, f"refs/heads/{name}"):
            _git(checkout, "branch", "--no-track", name, start)
        _git(checkout, "worktree", "add", str(self.path), name)


def _branch_names(checkout: Path, ref: Ref, pull: Item | None) -> list[str]:
    """Best first. git lets one worktree have a branch, and two that shared one would undo each other's commits."""
    if ref.is_local:
        return [f"task-{ref.repo.path}"]
    if not pull:
        return [f"issue-{ref.number}"]
    return [*filter(None, [_own_branch(checkout, pull)]), f"pr-{ref.number}"]


def _own_branch(checkout: Path, pull: Item) -> str:
    """Its head branch, if that is one of this repository's and git would take the name for nothing else."""
    name = pull.branch or ""
    plain = re.fullmatch(r"\w[^\0]*", name) and _ask(checkout, "check-ref-format", "--branch", name) == name
    return name if plain and not pull.fork else ""


def _default_head(checkout: Path, ref: Ref) -> str:
    """The remote's default branch as it is now, or else as last fetched, or else what the checkout has."""
    return _start_from(checkout, ref, ["HEAD"], ["refs/remotes/origin/HEAD", "HEAD"])


def _pull_head(checkout: Path, ref: Ref, pull: Item) -> str:
    forge_ref = forge_of(ref.repo).git_head_ref(ref)
    if not (branch := _own_branch(checkout, pull)):
        return _start_from(checkout, ref, [forge_ref], [])
    local = [f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"]
    return _start_from(checkout, ref, [f"refs/heads/{branch}", forge_ref], local)


def _start_from(checkout: Path, ref: Ref, remote: list[str], local: list[str]) -> str:
    """The first of these that can be had. It is kept under refs/router, as proof that it is not the agent's work."""
    kept = f"refs/router/{_short_name(ref)}"
    for source in remote:
        if _ask(checkout, "fetch", "--no-tags", "--no-write-fetch-head", "origin", f"+{source}:{kept}") is not None:
            return _git(checkout, "rev-parse", kept)
    for source in local:
        if commit := _commit(checkout, source):
            if source == "HEAD":
                _git(checkout, "update-ref", kept, commit)
            return commit
    raise GitError(f"there is no commit to start {ref} from, in {checkout} or its remote `origin`")


def _short_name(ref: Ref) -> str:
    if ref.is_local:
        return ref.repo.path
    return f"mr-{ref.number}" if ref.merge_request else str(ref.number)


def _commit(checkout: Path, name: str) -> str | None:
    return _ask(checkout, "rev-parse", "--verify", f"{name}^{{commit}}")


def _ask(folder: Path, *words: str) -> str | None:
    try:
        return _git(folder, *words)
    except GitError:
        return None


def _git(folder: Path, *words: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _PLACE_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", folder, "-c", _NO_HOOKS, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
            timeout=TIMEOUT,
            start_new_session=True,  # so that ssh cannot ask for a passphrase
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run in {folder}: {error}") from error
    if done.returncode:
        raise GitError(f"git {words[0]} failed in {folder}: {one_line(os.fsdecode(done.stderr))}")
    return os.fsdecode(done.stdout).strip()
