"""A real git checkout, with a remote beside it."""

import os
import subprocess
from pathlib import Path


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", "-C", folder, *identity, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, name):
    """Add a file of this name, and return the commit."""
    (Path(folder) / name).write_text(name)
    git(folder, "add", name)
    git(folder, "commit", "-m", name)
    return git(folder, "rev-parse", "HEAD")


def checkout_with_origin(folder):
    origin, checkout = folder / "origin", folder / "checkout"
    git(folder, "init", "-b", "main", "origin")
    commit(origin, "first")
    git(folder, "clone", "origin", "checkout")
    return checkout, origin
