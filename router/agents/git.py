"""A git worktree for each conversation. No branch is ever deleted, and none is moved off a commit of its own."""

import itertools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from registry import Ref
from router.errors import RouterError, Undeliverable
from router.events import Item
from router.forges import forge_of
from router.text import one_line, quote

TIMEOUT = 120
SHORT_TIMEOUT = 10  # for what an agent or a prompt waits on
_PLACE_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_NO_HOOKS = "core.hooksPath=/dev/null"  # they may be a stranger's, from a pull request, and would have our secrets


class GitError(Undeliverable):
    """git failed, and says why."""


@dataclass(frozen=True)
class Worktree:
    path: Path

    def prepare(self, checkout: Path, ref: Ref, pull: Item | None = None, base: str = "") -> str:
        """Create or reuse the worktree, and return a note about it for the agent. Give `pull` for a pull request."""
        start = _pull_head(checkout, ref, pull) if pull else _base_head(checkout, ref, base)
        if not self.exists():
            self._add(checkout, _branch_names(checkout, ref, pull), start)
        if not self._has_changes():
            try_git(self.path, "merge", "--ff-only", start)
        branch = self.branch() or "(none)"
        notes = [f"[router] Your folder is a git worktree of your own, on this branch:\n{quote(branch)}"]
        if self._has_changes() or _git(self.path, "rev-parse", "HEAD") != start:
            notes.append("[router] You continue old work that was left there: see `git status` and `git log`.")
        if pull and pull.branch and not pull.fork and branch != pull.branch:
            push = quote(f"git push origin HEAD:{pull.branch}")
            notes.append(f"[router] The pull request's own branch is in use in another worktree. Push with:\n{push}")
        elif pull and pull.fork:
            notes.append("[router] The pull request's branch is in a fork, so a push to `origin` does not reach it.")
        elif pull and pull.branch:
            notes.append("[router] That is the pull request's own branch. Push with: git push origin HEAD")
        return "\n".join(notes)

    def branch(self) -> str:
        """Return the branch that is checked out, or "" if there is none."""
        return try_git(self.path, "branch", "--show-current") or ""

    def default_branch(self) -> str:
        """Return the default branch of `origin` as the clone knows it, or "" if it does not."""
        return (try_git(self.path, "symbolic-ref", "refs/remotes/origin/HEAD") or "").removeprefix(
            "refs/remotes/origin/"
        )

    def pushed_branch(self, base: str) -> tuple[str, str]:
        """Return the branch and its commit, or raise RouterError unless it is a branch of its own that `origin` has."""
        if not (branch := self.branch()) or branch == (base or self.default_branch()):
            where = f"is on the base branch, {branch}" if branch else "is on no branch"
            raise RouterError(f"your folder {where}; make one with `git switch -c NAME`, commit, and push it")
        if not self._is_within(f"refs/remotes/origin/{branch}"):  # a single-branch clone keeps no such ref
            listed = try_git(self.path, "ls-remote", "origin", f"refs/heads/{branch}", timeout=SHORT_TIMEOUT)
            if not (listed and self._is_within(listed.split()[0])):
                lack = "has commits that are not pushed" if listed else "is not pushed"
                raise RouterError(f"your branch {branch} {lack}; run `git push -u origin HEAD` first")
        return branch, _git(self.path, "rev-parse", "HEAD")

    def has_had(self, commit: str) -> bool:
        """Return True if HEAD includes this commit, or once was at it, as before a rebase."""
        if try_git(self.path, "merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD") is not None:
            return True
        return commit in (try_git(self.path, "rev-list", "--walk-reflogs", "HEAD") or "").split()

    def _is_within(self, commit: str) -> bool:
        return try_git(self.path, "merge-base", "--is-ancestor", "HEAD", commit) is not None

    def exists(self) -> bool:
        return (self.path / ".git").is_file()

    def checkout(self) -> Path | None:
        """Return the main checkout, if this folder is the top of one or of any of its worktrees."""
        if not (self.path / ".git").exists():
            return None
        common = try_git(self.path, "rev-parse", "--path-format=absolute", "--git-common-dir")
        return Path(common).parent if common else None

    @property
    def set_up_mark(self) -> Path:
        """The file that says that `setup` has run. It lies in git's own folder, and goes with the worktree."""
        return Path(_git(self.path, "rev-parse", "--absolute-git-dir")) / "router-set-up"

    def remove(self) -> str:
        """Remove the worktree unless work would be lost. Return why it was kept, or "" if it is gone."""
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
        """Describe the work that a removal would lose, or return "". Clones in ignored folders count too."""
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
            try_git(checkout, "worktree", "remove", str(self.path))  # git may still list one that was deleted by hand
        listing = _git(checkout, "worktree", "list", "--porcelain")
        in_use = re.findall(r"^branch refs/heads/(.*)", listing, re.MULTILINE)
        numbered = (f"{names[-1]}-{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain(names, numbered) if name not in in_use)
        if not _commit(checkout, f"refs/heads/{name}"):
            _git(checkout, "branch", "--no-track", name, start)
        _git(checkout, "worktree", "add", str(self.path), name)


def conflicting_files(checkout: Path, pull: Ref, base: str) -> list[str]:
    """Return the files in which a pull request conflicts with its base, or none if git cannot tell in time.

    It needs git 2.38. No folder or branch is changed.
    """
    ours, theirs = (f"refs/router/{side}-{_short_name(pull)}" for side in ("base", "head"))
    sources = (f"+refs/heads/{base}:{ours}", f"+{forge_of(pull.repo).git_head_ref(pull)}:{theirs}")
    merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    try:
        _git(checkout, "fetch", "--no-tags", "--no-write-fetch-head", "origin", *sources, timeout=SHORT_TIMEOUT)
        listing = _git(checkout, *merge, timeout=SHORT_TIMEOUT, fine=(0, 1))  # 1 means that there are conflicts
    except GitError:
        return []
    return list(filter(None, listing.split("\0")[1:]))


def _branch_names(checkout: Path, ref: Ref, pull: Item | None) -> list[str]:
    """Return names for the worktree's branch, best first. One may be taken: worktrees cannot share a branch."""
    if ref.is_local:
        return [f"task-{ref.repo.path}"]
    if not pull:
        return [f"issue-{ref.number}"]
    return [*filter(None, [_own_branch(checkout, pull)]), f"pr-{ref.number}"]


def _own_branch(checkout: Path, pull: Item) -> str:
    """Return the pull request's head branch, or "" if it is in a fork or git could misread its name."""
    name = pull.branch or ""
    plain = re.fullmatch(r"\w[^\0]*", name) and try_git(checkout, "check-ref-format", "--branch", name) == name
    return name if plain and not pull.fork else ""


def _base_head(checkout: Path, ref: Ref, base: str) -> str:
    """Return the head of `base`, or of the default branch: fetched now, or else earlier, or else the checkout's own."""
    if base:
        try:
            return _start_from(
                checkout, ref, [f"refs/heads/{base}"], [f"refs/remotes/origin/{base}", f"refs/heads/{base}"]
            )
        except GitError as error:
            raise GitError(f"{error}: its base, {base}, was not found") from None
    return _start_from(checkout, ref, ["HEAD"], ["refs/remotes/origin/HEAD", "HEAD"])


def _pull_head(checkout: Path, ref: Ref, pull: Item) -> str:
    forge_ref = forge_of(ref.repo).git_head_ref(ref)
    if not (branch := _own_branch(checkout, pull)):
        return _start_from(checkout, ref, [forge_ref], [])
    local = [f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"]
    return _start_from(checkout, ref, [f"refs/heads/{branch}", forge_ref], local)


def _start_from(checkout: Path, ref: Ref, remote: list[str], local: list[str]) -> str:
    """Return the commit of the first source that exists. A ref in refs/router marks it as not the agent's work."""
    kept = f"refs/router/{_short_name(ref)}"
    for source in remote:
        if try_git(checkout, "fetch", "--no-tags", "--no-write-fetch-head", "origin", f"+{source}:{kept}") is not None:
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
    return try_git(checkout, "rev-parse", "--verify", f"{name}^{{commit}}")


def try_git(folder: Path, *words: str, timeout: float = TIMEOUT) -> str | None:
    """Run git in the folder and return its output, or None if it fails."""
    try:
        return _git(folder, *words, timeout=timeout)
    except GitError:
        return None


def _git(folder: Path, *words: str, timeout: float = TIMEOUT, fine: tuple[int, ...] = (0,)) -> str:
    """Run git in the folder, without hooks or prompts, and return its output. Raise `GitError` if it fails."""
    env = {name: value for name, value in os.environ.items() if name not in _PLACE_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", folder, "-c", _NO_HOOKS, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
            timeout=timeout,
            start_new_session=True,  # so that ssh cannot ask for a passphrase
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run in {folder}: {error}") from error
    if done.returncode not in fine:
        raise GitError(f"git {words[0]} failed in {folder}: {one_line(os.fsdecode(done.stderr))}")
    return os.fsdecode(done.stdout).strip()
