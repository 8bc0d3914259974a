"""Where the config and the state lie."""

import os
from pathlib import Path
from typing import NamedTuple


class Home(NamedTuple):
    config_file: Path
    state: Path

    @classmethod
    def find(cls, folder: str | Path | None = None) -> "Home":
        """Everything under `folder` or `$ROUTER_HOME`; with neither, the platform's own folders."""
        if chosen := folder or os.environ.get("ROUTER_HOME"):
            root = Path(chosen).expanduser().absolute()
            return cls(root / "config.toml", root)
        import platformdirs

        return cls(platformdirs.user_config_path("router") / "config.toml", platformdirs.user_state_path("router"))

    @property
    def sessions(self) -> Path:
        return self.state / "sessions"

    @property
    def inbox(self) -> Path:
        return self.state / "inbox.sqlite3"

    @property
    def dispatch_lock(self) -> Path:
        return self.state / "dispatch.lock"

    @property
    def serve_lock(self) -> Path:
        return self.state / "serve.lock"

    @property
    def serve_info(self) -> Path:
        return self.state / "serve.json"

    @property
    def poll_lock(self) -> Path:
        return self.state / "poll.lock"

    def folder(self, *parts: str) -> Path:
        """A private folder under the state folder, made if need be."""
        path = self.state
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in parts:
            path /= part
            path.mkdir(mode=0o700, exist_ok=True)
        return path
