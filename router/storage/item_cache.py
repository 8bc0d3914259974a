"""What we have seen of items, comments, CI runs and repositories."""

from msgspec import Struct
from msgspec.structs import replace

from registry.refs import Ref, Repo
from router.events import Seen, Version
from router.storage.database import Database
from router.storage.kv import KVTable


class RepoMove(Struct, frozen=True):
    to: Repo
    at: float


class ItemCache:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._items = KVTable(db, "items", Seen)
        self._pointers = KVTable(db, "pointers", Ref)  # from a head commit or a named work item to its pull requests
        self.versions = KVTable(db, "versions", Version)  # by subject
        self.repos = KVTable(db, "repos", Repo)  # by host and id
        self.moves = KVTable(db, "moves", RepoMove)  # by the former name

    def seen(self, ref: Ref) -> Seen:
        return self._items.get(ref.key) or Seen(ref=ref)

    def remember(self, seen: Seen) -> None:
        with self._db.transaction():
            before = self.seen(seen.ref)
            old, new = _pointers(before), _pointers(seen)
            for key in old - new:
                self._pointers.delete(key)
            for key in new - old:
                self._pointers.put(key, seen.ref)
            self._items.put(seen.ref.key, seen)

    def pulls_at(self, repo: Repo, sha: str) -> list[Ref]:
        return self._pointers.values(f"{repo.key}@{sha} ")

    def pulls_naming(self, ref: Ref) -> list[Seen]:
        return [self.seen(pull) for pull in self._pointers.values(f"{ref.key} ")]

    def follow_move(self, old: Repo, new: Repo, at: float) -> None:
        def moved(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
            return tuple(ref.within(new) if ref.repo == old else ref for ref in refs)

        for seen in self._items.values():
            if any(ref.repo == old for ref in (seen.ref, *seen.linkage, *seen.owners, *seen.unlinked)):
                self._forget(seen.ref)
                lists = {name: moved(getattr(seen, name)) for name in ("linkage", "owners", "unlinked")}
                self.remember(replace(seen, ref=moved((seen.ref,))[0], **lists))
        for mark in "#!/@":
            self.versions.rekey(old.key + mark, new.key + mark)
        self.moves.put(old.key, RepoMove(new, at))
        self.moves.delete(new.key)

    def _forget(self, ref: Ref) -> None:
        self.remember(Seen(ref=ref))
        self._items.delete(ref.key)


def _pointers(seen: Seen) -> set[str]:
    heads = [f"{seen.ref.repo.key}@{seen.item.head}"] if seen.item.head else []
    return {f"{start} {seen.ref.key}" for start in (*heads, *(ref.key for ref in seen.linkage))}
