"""What a person sees on the forge, through the real command, with the native stand-in as the agent."""

import re
import signal

from tests.support import native_agent
from tests.support.channels import dying_at
from tests.support.forges import connect
from tests.support.waiting import until


def writing(seat, repo, level):
    """Configure the seat to write back to the repository, and to start agents there."""
    harness = {"kind": "pi", "argv": native_agent.argv(seat.logs / "agent")}
    connect(seat, repo, routing={"spawn": "labeled"}, harnesses={"mine": harness})
    seat.config["forges"][repo.server.kind]["write_back"] = level
    seat.configure()


def posts(repo, number, text):
    return [body for body in repo.said(number) if text in body and "router:self" in body]


def shows(repo, number, text):
    return until(lambda: posts(repo, number, text), f"a post with {text!r}", 90)


def test_a_person_needs_only_the_forge(seat, forge):
    """Given `serve` with "full", when a person starts an agent, wakes it and allows what it asks, all by comment,
    then one status comment follows it, the question is posted once with a mention, and we never hear ourselves."""
    repo = forge.new_repo()
    writing(seat, repo, "full")
    seat.run("hooks", "install", repo.name, "--url", f"{seat.url}/webhooks/{forge.kind}")
    seat.serve()
    number = repo.open_issue()
    repo.comment(number, "/router start")
    shows(repo, number, "An agent is queued to start on #")
    shows(repo, number, "Agent: idle")
    comment = repo.comment(number, "ASK to ping @everyone")
    (call,) = shows(repo, number, "@rev **The agent asks for a permission.**")
    assert "ASK to ping @everyone" in call and "scroll sideways" in call
    repo.comment(number, re.search("`(/router allow .*?)`", call)[1])
    shows(repo, number, "is allowed.")
    at_rest = ("Agent: idle", "Cost: $0.50, 24 tokens", "> Done.")
    until(lambda: all(posts(repo, number, part) for part in at_rest), "the status after the turn", 90)
    assert len(posts(repo, number, "")) == 4 and str(seat.folder) not in "".join(repo.said(number))
    assert len(seat.prompts("agent")) == 2
    if forge.kind == "gitea":
        assert [one["content"] for one in repo.call("GET", f"issues/comments/{comment}/reactions")] == ["eyes"]
    else:
        assert (comment, "eyes") in repo.reactions


def test_with_only_cron_and_no_word_of_the_agents(seat, github):
    """Given "status" and `poll` alone, when the agent asks and then fails,
    then the person is called for each, may deny but not allow, and the forge sees nothing that the agent wrote."""
    repo = github.new_repo()
    writing(seat, repo, "status")
    number = repo.open_issue(body="ASK private")

    def polled(text):
        return until(lambda: seat.run("poll") and posts(repo, number, text), f"a poll to post {text!r}", 90)

    seat.run("poll")
    repo.label(number, "agent")
    (call,) = polled("@octo **The agent asks")
    question = re.search("/router deny (\\w+)", call)[1]
    repo.comment(number, f"/router allow {question}")
    polled("only where its whole text was shown")
    repo.comment(number, f"/router deny {question} not today")
    polled("is denied.")
    repo.comment(number, "FAIL")
    polled("@rev **The agent's turn failed with no credit.**")
    polled("Agent: failed")
    assert not re.search("private|Done|balance", "".join(posts(repo, number, "")))
    assert len(posts(repo, number, "")) == 5


def test_each_post_appears_once_through_a_kill(seat, github):
    """Given a `serve` that is killed just after the forge has taken a post, when it comes back,
    then that post and those behind it are there once."""
    repo = github.new_repo()
    writing(seat, repo, "status")
    seat.run("hooks", "install", repo.name, "--url", f"{seat.url}/webhooks/github")
    seat.serve(dying_at("after", "router.forges.github.writer:GitHubWriter.post"))
    repo.comment(number := repo.open_issue(), "/router start")
    assert seat.process.wait(60) == -signal.SIGKILL and len(posts(repo, number, "")) == 1
    seat.serve()
    shows(repo, number, "Agent: idle")
    repo.comment(number, "/router pause")
    shows(repo, number, "Paused #")  # which is behind the first answer in line
    assert [len(posts(repo, number, text)) for text in ("queued to start", "Agent: ", "")] == [1, 1, 3]
