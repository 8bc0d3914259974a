import pytest

from registry.refs import Ref
from router.routing.linkage import MAX_LINKS, linked_items

GITHUB, GITEA, GITLAB = "github:octo/repo#99", "gitea:git.test:3000/octo/repo#99", "gitlab:lab.test/group/sub/repo!99"
every_forge = pytest.mark.parametrize("pr", [GITHUB, GITEA, GITLAB])


def links(pr, body="", title="", branch=""):
    pr = Ref.parse(pr)
    return [str(ref).removeprefix(str(pr.repo)) for ref in linked_items(pr, title, body, branch)]


@every_forge
@pytest.mark.parametrize("word", "close closes closed fix fixes fixed resolve resolves resolved".split())  # noqa: SIM905
def test_the_keywords_of_every_forge(pr, word):
    assert links(pr, f"{word} #1, and it {word.title()}: #2.") == ["#1", "#2"]


@pytest.mark.parametrize("word", ["Closing", "fixing", "resolving", "Implements", "implemented", "Closes issue"])
def test_the_keywords_of_gitlab_alone(word):
    assert [links(pr, f"{word} #1") for pr in (GITHUB, GITEA, GITLAB)] == [[], [], ["#1"]]


def test_gitlab_takes_no_shouting():
    assert [links(pr, "CLOSES #1") for pr in (GITHUB, GITEA, GITLAB)] == [["#1"], ["#1"], []]


def test_gitlab_alone_takes_a_list():
    text = "Closes #4, #6 and other#7, and a/b/c#8 but not #9"
    assert links(GITLAB, text) == ["#4", "#6", "gitlab:lab.test/group/sub/other#7", "gitlab:lab.test/a/b/c#8"]
    assert links(GITHUB, text) == ["#4"]


@every_forge
@pytest.mark.parametrize(
    "text", ["**Closes #1**", "_Closes #1_", "- [x] fixes  #1\r\n", "(fixes\t#1)", "Closes <!-- which? --> #1"]
)
def test_linkage_as_people_type_it(pr, text):
    assert links(pr, text) == ["#1"]


@every_forge
@pytest.mark.parametrize(
    "text",
    [
        "See #1",
        "prefixes #1",
        "hot-fix #1",
        "Closes #1st",
        "Closes #0",
        "Closes #" + "1" * 19,
        "Closes\n\n#1",
        "Closes `x` #1",
        "`Closes #1`",
        "```\nCloses #1\n```",
        "    Closes #1",
        "<!-- Closes #1 -->",
        "Closes https://elsewhere.test/octo/repo/issues/1",
    ],
)
def test_what_is_no_linkage(pr, text):
    assert links(pr, text) == []


@pytest.mark.parametrize(
    ("pr", "target", "found"),
    [
        (GITHUB, "a/b.js#1", ["github:a/b.js#1"]),
        (GITHUB, "GH-1", ["#1"]),
        (GITHUB, "b#1", []),
        (GITHUB, "a/b/c#1", []),
        (GITHUB, "https://github.com/a/b/issues/1#issuecomment-5", ["github:a/b#1"]),
        (GITHUB, "<https://WWW.GitHub.com/a/b/issues/1>", ["github:a/b#1"]),
        (GITHUB, "[the bug](https://github.com/a/b/issues/1)", ["github:a/b#1"]),
        ("github:ghe.test/octo/repo#99", "a/b#1", ["github:ghe.test/a/b#1"]),
        (GITEA, "a/b#1", ["gitea:git.test:3000/a/b#1"]),
        (GITEA, "http://git.test:3000/octo/repo/issues/1", ["#1"]),
        (GITEA, "http://git.test:3000/folder/octo/repo/issues/1", ["#1"]),
        (GITEA, "http://git.test:4000/octo/repo/issues/1", []),
        (GITLAB, "https://lab.test/group/sub/repo/-/work_items/7", ["#7"]),
        (GITLAB, "https://lab.test/group/sub/repo/-/issues/1, https://lab.test/group/sub/repo/issues/2", ["#1", "#2"]),
        (GITLAB, "!7", []),
    ],
)
def test_other_repositories_and_urls(pr, target, found):
    assert links(pr, f"Closes {target}") == found


@pytest.mark.parametrize(
    "branch", ["issue-15", "issue-15-fix", "agent/issue-15", "Issue_15", "fix-issue-15", "issue/15"]
)
def test_a_branch_that_names_an_issue(branch):
    assert links(GITHUB, branch=branch) == ["#15"]


@pytest.mark.parametrize("branch", ["reissue-15", "issue-15th", "release-15", "2026-plans", "issue-"])
def test_a_branch_that_does_not(branch):
    assert links(GITHUB, branch=branch) == []


def test_in_order_and_each_once():
    assert links(GITHUB, "Fixes #2, fixes OCTO/repo#3", title="Fix #3", branch="issue-1") == ["#3", "#2", "#1"]


def test_never_the_pull_request_itself():
    assert links(GITHUB, "Closes #99", branch="issue-99") == []
    assert links(GITLAB, "Closes #99") == ["#99"]


def test_a_title_cannot_hide_the_body():
    assert links(GITHUB, "Closes #1", title="<!-- and ``` are dropped") == ["#1"]


def test_the_cap():
    assert links(GITHUB, " ".join(f"fix #{n}" for n in range(1, 90))) == [f"#{n + 1}" for n in range(MAX_LINKS)]
