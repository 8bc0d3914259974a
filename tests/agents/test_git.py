import shutil

import pytest

from registry import Ref
from router.agents.git import GitError, Worktree
from router.events import Item
from tests.support.repos import checkout_with_origin, commit, git

ISSUE, PULL = Ref.parse("github:octo/repo#15"), Ref.parse("github:octo/repo#16")


@pytest.fixture
def repos(tmp_path):
    return checkout_with_origin(tmp_path)


@pytest.fixture
def tree(tmp_path):
    return Worktree(tmp_path / "tree")


def at(tree):
    return git(tree.path, "branch", "--show-current"), git(tree.path, "rev-parse", "HEAD")


def test_an_issue_starts_from_the_remotes_default_branch_whatever_the_checkout_is_on(repos, tree):
    checkout, origin = repos
    git(checkout, "switch", "-c", "mine")
    mine, newest = commit(checkout, "private"), commit(origin, "newer")
    assert "old work" not in tree.prepare(checkout, ISSUE)
    assert at(tree) == ("issue-15", newest)
    assert git(checkout, "rev-parse", "HEAD") == mine


@pytest.mark.parametrize(
    "lose", [lambda checkout, _: git(checkout, "remote", "remove", "origin"), lambda _, origin: shutil.rmtree(origin)]
)
def test_it_does_without_a_remote(repos, tree, lose):
    lose(*repos)
    tree.prepare(repos[0], ISSUE)
    assert at(tree) == ("issue-15", git(repos[0], "rev-parse", "HEAD"))
    assert tree.remove() == ""


@pytest.mark.parametrize("leave", [lambda tree: None, Worktree.remove, lambda tree: shutil.rmtree(tree.path)])
@pytest.mark.parametrize("worked", [False, True])
def test_a_leftover_branch_catches_up_or_is_continued(repos, tree, leave, worked):
    checkout, origin = repos
    tree.prepare(checkout, ISSUE)
    old = worked and commit(tree.path, "old")
    leave(tree)
    newest = commit(origin, "newer")
    assert ("old work" in tree.prepare(checkout, ISSUE)) == worked
    assert at(tree) == ("issue-15", old or newest)


def test_a_branch_that_the_user_has_out_is_left_alone(repos, tree):
    git(repos[0], "switch", "-c", "issue-15")
    tree.prepare(repos[0], ISSUE)
    assert at(tree)[0] == "issue-15-2"


def test_a_pull_request_gets_its_head_branch(repos, tree):
    checkout, origin = repos
    git(origin, "switch", "-c", "fix/it")
    head = commit(origin, "fix")
    assert tree.prepare(checkout, PULL, Item(branch="fix/it")).endswith("git push origin HEAD")
    assert at(tree) == ("fix/it", head)
    assert tree.remove() == ""


@pytest.mark.parametrize(
    "pull", [Item(branch="main", fork=True), Item(branch="--upload-pack=x"), Item(branch="a:b"), Item()]
)
def test_a_fork_or_an_odd_branch_name_is_fetched_by_number(repos, tree, pull):
    checkout, origin = repos
    git(origin, "switch", "--detach")
    git(origin, "update-ref", "refs/pull/16/head", head := commit(origin, "theirs"))
    tree.prepare(checkout, PULL, pull)
    assert at(tree) == ("pr-16", head)


def test_a_head_that_cannot_be_found_is_an_error(repos, tree):
    with pytest.raises(GitError, match="no commit to start"):
        tree.prepare(repos[0], PULL, Item(branch="gone"))


def test_it_is_removed_only_when_all_is_committed_and_pushed(repos, tree):
    tree.prepare(repos[0], ISSUE)
    git(repos[0], "config", "status.showUntrackedFiles", "no")
    (tree.path / "new").write_text("")
    assert tree.remove() == "it has uncommitted work"
    head = commit(tree.path, "new")
    assert tree.remove() == "it has unpushed commits"
    git(tree.path, "push", "origin", "HEAD")
    assert tree.remove() == ""
    assert not tree.path.exists()
    assert git(repos[0], "rev-parse", "issue-15") == head


@pytest.mark.parametrize("making", [("worktree", "add"), ("clone", ".")])
def test_work_in_a_repository_within_an_ignored_folder_keeps_it(repos, tree, making):
    tree.prepare(repos[0], ISSUE)
    (repos[0] / ".git/info/exclude").write_text("cache/\n")
    git(tree.path, *making, "cache/helper")
    (draft := tree.path / "cache/helper/new").write_text("")
    assert tree.remove() == "it has uncommitted work in cache/helper/"
    commit(draft.parent, "new")
    assert tree.remove() == "it has unpushed commits in cache/helper/"
    git(draft.parent, "push", "origin", "HEAD:refs/heads/saved")
    assert tree.remove() == ""


def test_no_git_hook_runs_with_the_routers_environment(repos, tree, tmp_path):
    (hook := repos[0] / ".git/hooks/post-checkout").write_text(f"#!/bin/sh\nenv > {tmp_path}/leak\n")
    hook.chmod(0o700)
    tree.prepare(repos[0], ISSUE)
    assert not (tmp_path / "leak").exists()
