import pytest

from tests.support.forges import connect
from tests.support.standin import answer


def test_installing_again_leaves_one_hook_with_the_new_secret(seat, forge):
    repo = forge.new_repo()
    connect(seat, repo)
    assert seat.run("hooks", "install", repo.name, "--url", seat.url).stdout.startswith("Added")
    (seat.home / "secret").write_text("another\n")
    route = f"{seat.url}/webhooks/{forge.kind}"
    assert seat.run("hooks", "install", f"{forge.url}/{repo.name}.git", "--url", f"{route}/").stdout.startswith(
        "Updated"
    )
    assert repo.installed_hooks() == [route]
    seat.serve().adopt(ref := repo.ref(1))
    repo.comment(repo.open_issue(), "signed anew")
    seat.hears(ref, "> signed anew")


def test_doubles_are_removed_and_other_hooks_are_left_alone(seat, gitlab):
    repo = gitlab.new_repo()
    connect(seat, repo)
    ours, other = f"{seat.url}/webhooks/gitlab", f"{seat.url}/chat"
    repo.hooks = {number: {"id": number, "url": url} for number, url in enumerate([other, ours, ours])}
    seat.run("hooks", "install", repo.name, "--url", ours)
    assert repo.installed_hooks() == [other, ours]


@pytest.mark.parametrize(
    ("name", "url", "said"),
    [
        ("octo/repo1", "seat.example.com", "--url must be like https://"),
        ("octo/repo1", "https://seat.example.com/webhooks/gitea", "route is /webhooks/github, not /webhooks/gitea"),
        ("repo1", "https://seat.example.com", "such as octo/repo"),
        ("octo/unlisted", "https://seat.example.com", "say which one you mean: github:"),
    ],
)
def test_a_mistake_is_named_before_the_forge_is_asked(seat, github, name, url, said):
    connect(seat, github.new_repo())
    seat.configure(forges={"second": {"kind": "gitea", "url": github.url}})
    assert said in seat.run("hooks", "install", name, "--url", url, status=2).stderr
    assert not github.requests


def test_no_hook_is_made_without_a_secret(seat, github):
    connect(seat, repo := github.new_repo())
    (seat.home / "secret").write_text("\n")
    assert "no webhook secret" in seat.run("hooks", "install", repo.name, "--url", seat.url, status=2).stderr
    assert not github.requests


def test_a_token_that_may_not_is_told_which_scope_it_needs(seat, github):
    connect(seat, repo := github.new_repo())
    github.fail("hooks", answer(404))
    assert "admin:repo_hook" in seat.run("hooks", "install", repo.name, "--url", seat.url, status=1).stderr
