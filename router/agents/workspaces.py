"""The folder in which each agent runs: a worktree that is made, set up, and removed once it is safe to."""

import threading
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from registry import NoRecord, Record, Ref, Session, Store, StoreError
from router import clock
from router.agents.git import Worktree
from router.agents.runs import Run, Runs
from router.config import Config
from router.errors import Undeliverable, Wait
from router.events import digest
from router.outbound.notices import Notices
from router.storage import Inbox, KVTable
from router.text import clean
from router.tmux import Pane, TmuxServer, session_name

SETTING_UP = "its worktree is being set up"
CLEANUP_INTERVAL = 600.0  # seconds between two checks of the worktrees that were kept


class Workspaces:
    """Gives each conversation its folder: a git worktree of its own where there is a checkout to make one from."""

    def __init__(self, config: Config, inbox: Inbox, tmux: TmuxServer, runs: Runs) -> None:
        self._config, self._item_cache = config, inbox.item_cache
        self._tmux, self._runs = tmux, runs
        self._lock = threading.Lock()  # git does not expect worktrees to come and go at the same moment

    def claim(self, record: Record, session: Session, stamp: str, anew: bool) -> Path:
        """Return the agent's folder, creating it if need be. An existing worktree is updated only if `anew`."""
        given = session.cwd or record.cwd
        stays_put = not anew and not session.text("worktree")  # an adopted agent, resumed
        if not stays_put and (checkout := self._checkout(record, session)):
            return self._worktree(record, session, stamp, checkout, anew)
        if not given or not given.is_dir():
            raise Undeliverable(f"its folder, {given}, does not exist")
        with self._runs.changing(stamp, record.ref, session.ref) as run:
            run.spawned, run.cwd, run.checkout = True, str(given), ""
        return given

    def set_up(self, session: Session, stamp: str, cwd: Path) -> None:
        """Run the repository's `setup` once for each worktree, in a pane: it may take long, and outlast us."""
        run = self._runs.get(stamp)
        if not (run and run.checkout and (setup := self._setup_of(run.checkout))):
            return
        pane, mark = self._tmux.find(setup_stamp(stamp)), Worktree(cwd).set_up_mark
        if pane and not pane.dead:
            raise Wait(SETTING_UP, soon=True, code="setting-up")
        if pane:
            output = last_output(self._tmux, pane)
            self._tmux.kill(pane)
            if not mark.exists():
                raise Undeliverable(f"the repository's setup command failed: {output}")
        if not mark.exists():
            argv = ("/bin/sh", "-c", '"$@" </dev/null && : >"$0"', str(mark), *setup)
            env = {"ROUTER_CHECKOUT": run.checkout, "ROUTER_REF": str(session.ref)}
            self._tmux.spawn(f"setup-{session_name(str(session.ref))}", setup_stamp(stamp), argv, cwd, env)
            raise Wait(SETTING_UP, soon=True, code="setting-up")

    def release(self, worktree: str) -> str:
        """Remove an ended conversation's worktree. Return why it was kept, or "" if it is gone or reused."""
        with self._lock:
            if any(run.cwd == worktree for _, run in self._runs.items()):
                return ""
            folders = (Path(pane.path) for pane in self._tmux.panes() if not pane.dead)
            if any(folder.is_relative_to(Path(worktree).resolve()) for folder in folders):
                return "another pane works in it"
            return Worktree(Path(worktree)).remove()

    def _worktree(self, record: Record, session: Session, stamp: str, checkout: Path, anew: bool) -> Path:
        name = f"{session_name(session.ref.key)}-{digest(session.ref.key)[:4]}"
        worktree = Worktree(Path(session.text("worktree") or self._runs.home.folder("worktrees") / name))
        item, known = self._item_cache.seen(session.ref).item, self._runs.get(stamp)
        if worktree.exists() and known and known.checkout and (known.note or not anew):
            return worktree.path
        pull = item if item.pull or session is not record else None
        if not self._lock.acquire(blocking=False):  # a slow fetch must not tie up every delivery thread
            raise Wait(SETTING_UP, soon=True, code="setting-up")
        try:
            entry = self._config.repository(session.ref.repo) or self._config.repository_at(checkout)
            base = (entry and entry.base) or ""
            note = worktree.prepare(checkout, session.ref, pull, base) if anew or not worktree.exists() else ""
            with self._runs.changing(stamp, record.ref, session.ref) as run:
                run.spawned, run.cwd, run.checkout, run.note = True, str(worktree.path), str(checkout.resolve()), note
        finally:
            self._lock.release()
        return worktree.path

    def _checkout(self, record: Record, session: Session) -> Path | None:
        """Return the checkout to make a worktree from, or None to use the conversation's folder as it is."""
        given = session.cwd or record.cwd
        if session.ref.is_local:
            if named := record.text("checkout"):
                return Path(named)
            return Worktree(given).checkout() if given else None
        repository = self._config.repository(session.ref.repo)
        if not (repository and (checkout := repository.checkout) and (checkout / ".git").exists()):
            return None
        ours = not given or given.resolve() == checkout.resolve() or given.parent == self._runs.home.state / "worktrees"
        return checkout if ours else None

    def _setup_of(self, checkout: str) -> tuple[str, ...] | None:
        entry = self._config.repository_at(Path(checkout))
        return entry.setup if entry else None


def setup_stamp(stamp: str) -> str:
    return f"{stamp}-setup"


def last_output(tmux: TmuxServer, pane: Pane) -> str:
    output = tmux.capture(pane, 50).partition("\nPane is dead")[0]
    return " ".join(clean(output).split())[-600:]


class _EndedWorktree(Struct):
    owner: Ref
    ref: Ref


class WorktreeCleanup:
    """Removes the worktrees of ended conversations, each once nothing in it would be lost."""

    def __init__(self, inbox: Inbox, store: Store, folders: Workspaces, notices: Notices) -> None:
        self._ended = KVTable(inbox.db, "leftovers", _EndedWorktree)  # by path
        self._store, self._workspaces, self._notices = store, folders, notices
        self._fresh: set[str] = set()
        self._due = 0.0

    def add(self, run: Run) -> None:
        if run.checkout:
            self._ended.put(run.cwd, _EndedWorktree(run.owner, run.ref))
            self._fresh.add(run.cwd)

    def sweep(self) -> None:
        """Try to remove the worktrees that were just added and, every `CLEANUP_INTERVAL`, all the others."""
        paths, self._fresh = self._fresh, set()
        if clock.monotonic() >= self._due:
            self._due = clock.monotonic() + CLEANUP_INTERVAL
            paths |= {path for path, _ in self._ended.items()}
        for path in paths:
            with suppress(StoreError):  # its record may be mended
                self._try_removing(path)

    def _try_removing(self, path: str) -> None:
        if not (ended := self._ended.get(path)):
            return
        why = self._workspaces.release(path)
        noted = self._note_on_record(ended, path, why)
        if not why:
            self._ended.delete(path)
            self._notices.resolve(f"kept/{path}")
        elif not noted:
            self._notices.tell(f"kept/{path}", None, f"The worktree of {ended.ref} is kept, as {why}: {path}")

    def _note_on_record(self, ended: _EndedWorktree, path: str, why: str) -> bool:
        """Write on the record why its worktree was kept. Return False if no record names that worktree any more."""
        with suppress(NoRecord), self._store.edit(ended.owner) as record:
            if (session := record.session(ended.ref)) and session.text("worktree") == path:
                session.put("worktreeKept", why)
                return True
        return False
