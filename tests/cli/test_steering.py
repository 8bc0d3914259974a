import json

from tests.support.coordinator import LEAD


def test_a_person_has_the_same_verbs(seat):
    seat.adopt(LEAD)
    entries = json.dumps([{"name": "b", "message": "Two"}, {"harness": "nope"}], indent=2)
    (seat.work / "batch.json").write_bytes(f"\ufeff{entries}".replace("\n", "\r\n").encode())

    def run(*words, status=0):
        return seat.run("sessions", *words, status=status).stdout

    assert run("spawn", "One", "--name", "a", "--parent", LEAD) == "local:a\n"
    assert run("spawn-batch", "batch.json", "--parent", LEAD, status=1) == "local:b\n"
    run("send", "local:a", "More")
    assert "local:b" in run("wait", "local:a", "local:b", "--all")
    assert "Message from the user" in seat.hears("local:a", "More")
    assert "> More" in run("inspect", "local:a")
    assert "The API" in run("tasks", "add", "--ref", LEAD, "--title", "The API", "--status", "Doing")
    assert "mine" in run("list-seats")
    run("pause", "local:b")
    run("wait", "local:b", "--timeout", "0", status=1)
    assert [line.split()[0] for line in run("children", "--state", "Paused").splitlines()] == ["REF", "local:b"]
    run("delete", "local:b")
    assert run("close-all-children", LEAD) == "local:a is closed.\n"
    assert "name the ref" in seat.run("sessions", "tasks", status=2).stderr
