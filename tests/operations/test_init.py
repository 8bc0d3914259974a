import subprocess
from pathlib import Path

import pytest

from router.operations import init

GITHUB = ("github", "https://github.com", "octo/repo")


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://github.com/octo/repo.git", GITHUB),
        ("https://www.GitHub.com/octo/repo/", GITHUB),
        ("git@github.com:octo/repo.git", GITHUB),
        ("github.com:octo/repo", GITHUB),
        ("ssh://git@ssh.github.com:443/octo/repo.git", GITHUB),
        ("https://x-access-token:ghp_secret@github.com/octo/repo.git", GITHUB),
        ("git@gitlab.com:group/sub/repo.git", ("gitlab", "https://gitlab.com", "group/sub/repo")),
        ("https://codeberg.org/octo/repo", ("gitea", "https://codeberg.org", "octo/repo")),
        ("git@ghe.example.com:octo/repo", ("github", "https://ghe.example.com", "octo/repo")),
        ("ssh://git@gitlab.example.com:2222/a/b/c.git", ("gitlab", "https://gitlab.example.com", "a/b/c")),
        ("http://al:p@ss@127.0.0.1:3000/al/r.git?token=t", ("gitea", "http://127.0.0.1:3000", "al/r")),
        ("https://example.com/git/al/r.git", ("gitea", "https://example.com/git", "al/r")),
    ],
)
def test_an_address_gives_the_forge_and_the_repository(address, expected):
    assert init.parse(address, Path())[:3] == expected


@pytest.mark.parametrize(
    "address",
    [
        "",
        "/srv/git/a/b.git",
        "../a/b",
        "file:///srv/a/b",
        "git@example.com:repo.git",
        "https://[broken/a/b",
        "https://al:pass/word@example.com/a/b",
        "https://al:123/word@example.com/a/b",
        'https://example.com/a/b"c',
    ],
)
def test_what_is_no_forges_address_gives_nothing(address):
    assert init.parse(address, Path()) is None


def test_a_given_kind_replaces_a_guess_but_not_a_fact():
    assert init.parse("git@code.example.com:a/b/c", Path(), "gitlab")[:3] == (
        "gitlab",
        "https://code.example.com",
        "a/b/c",
    )
    assert init.parse("git@github.com:octo/repo", Path(), "gitlab")[:3] == GITHUB


def test_origin_is_preferred_and_found_from_a_subfolder(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "src").mkdir()
    assert init.find_remote(tmp_path) is None
    for name in ("fork", "origin"):
        subprocess.run(["git", "remote", "add", name, f"https://example.com/{name}/repo"], cwd=tmp_path, check=True)
        assert init.find_remote(tmp_path / "src")[2:] == (f"{name}/repo", tmp_path.resolve())
