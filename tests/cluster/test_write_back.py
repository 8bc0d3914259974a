from contextlib import closing

from router.app import App
from router.home import Home
from tests.scenarios.test_write_back import posts, shows, writing
from tests.support.waiting import until


def test_one_seat_writes_and_one_answers(team, github):
    """Given two seats that post under different logins, when commands come for an item that one of them takes on,
    and for one that nobody owns, then each has one answer, and there is one status comment."""
    team.one_node()
    repo, seats = github.new_repo(), [team.worker("a"), team.worker("b")]
    for seat in seats:
        writing(seat, repo, "status")
    seats[0].run("hooks", "install", repo.name, "--url", f"{seats[0].url}/webhooks/github")
    for seat in seats:  # so that neither takes the other's post for its own
        seat.serve(f"import router.forges.github.writer as w; w.GitHubWriter.login = {seat.folder.name!r}")
    until(lambda: all("following" in seat.log for seat in seats), "both to join", 90)
    owned, unowned = repo.open_issue(), repo.open_issue()
    repo.comment(owned, "/router start")
    shows(repo, owned, "Agent: idle")
    repo.comment(owned, "/router resume")
    repo.comment(unowned, "/router status")
    shows(repo, unowned, "No agent works on this")
    for seat in seats:
        with closing(App(Home.find(seat.home))) as app:
            until(lambda: not app.feedback.commands.keys(), "each seat to decide")
            app.outbound.flush()
    shows(repo, owned, "active already")
    assert (len(posts(repo, owned, "")), len(posts(repo, unowned, ""))) == (3, 1)
