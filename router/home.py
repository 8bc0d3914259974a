"""The paths of the config file, the state folder and the files in it."""

import os
from pathlib import Path
from typing import NamedTuple


class Home(NamedTuple):
    config_file: Path
    state: Path

    @classmethod
    def find(cls, folder: str | Path | None = None) -> "Home":
        """Return the home in `folder` or `$ROUTER_HOME`, or else in the platform's usual folders."""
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
        """Return a private folder under the state folder, creating it if need be."""
        path = self.state
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in parts:
            path /= part
            path.mkdir(mode=0o700, exist_ok=True)
        return path
