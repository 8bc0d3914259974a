import json
import shutil

from tests.support.payloads import comment, pull_comment, ref
from tests.support.seat import signed
from tests.support.waiting import until


def test_the_recorded_gitea_story(seat, shared):
    """Given the deliveries of one story on a real Gitea, when they are replayed as they are,
    then the issue's and the pull request's conversations each hear their part, once."""
    deliveries = [json.loads(path.read_text()) for path in sorted((shared / "payloads/gitea").glob("*.json"))]
    repo = "gitea:127.0.0.1:38300/" + json.loads(deliveries[0]["body"])["repository"]["full_name"]
    issue, pull = f"{repo}#1", f"{repo}#2"
    seat.configure(forges={"gitea": {"kind": "gitea", "url": "http://127.0.0.1:38300", "secret_file": "secret"}})
    seat.serve().adopt(issue)
    for delivery in deliveries:
        headers = {name: value for name, value in delivery["headers"].items() if name.lower() != "content-length"}
        answer = seat.http.post(f"{seat.url}/webhooks/gitea", content=delivery["body"].encode(), headers=headers)
        assert answer.status_code == 202
    until(lambda: all(event["outcome"] in ("delivered", "ignored") for event in seat.json("events", "list")))

    def headlines(conversation):
        lines = [line.replace(repo, "") for line in seat.lines(conversation)]
        return [line.removeprefix("| [router] ") for line in lines if line.startswith("| [router] ") and " #" in line]

    until(lambda: len(headlines(issue)) >= 5 and len(headlines(pull)) >= 5)
    assert headlines(issue) == [
        "Comment by octo on #1",
        "Comment by octo on #1 (edited)",
        "Pull request #2 was closed without a merge, by octo",
        "Pull request #2 was merged by octo",
        "Comment by octo on #1",
    ]
    assert headlines(pull) == [
        "Comment by rev on #2",
        "Comment by rev on #2",
        "Review by rev on #2: changes requested",
        "Review by rev on #2: approved",
        "CI failed on #2",
    ]
    (record,) = seat.json("sessions", "list")
    assert (record["status"], [entry["status"] for entry in record["pullRequests"]]) == ("active", ["closed"])


def test_every_github_sample_is_accepted_and_accounted_for(seat, shared):
    """Given GitHub's example deliveries, when each is sent, then it is accepted, and ends told or with a reason."""
    issue = ref(1, "Codertocat/Hello-World")
    seat.configure(routing={"allow": ["codertocat"]})
    seat.serve().adopt(issue)
    for path in sorted((shared / "payloads/github").glob("*.json")):
        body = path.read_bytes()
        answer = seat.http.post(
            f"{seat.url}/webhooks/github", content=body, headers=signed(path.name.split(".")[0], body)
        )
        assert answer.status_code == 202, path.name
        if path.name == "issue_comment.created.json":  # a later sample deletes it, which would withdraw it
            seat.hears(issue, "Comment by Codertocat")
    until(lambda: all(event["outcome"] in ("delivered", "ignored") for event in seat.json("events", "list")))
    assert all(event["reason"] or event["deliveries"] for event in seat.json("events", "list"))
    assert seat.heard(issue)


def test_another_programs_records_are_delivered_to(seat, shared):
    """Given the-loop's registry folder and its live sessions, when comments come, then each lands in its session."""
    shutil.copytree(shared / "records", seat.home / "sessions", copy_function=shutil.copyfile)
    (seat.home / "sessions").chmod(0o700)
    for number in (20, 21):
        seat.start_agent(ref(number), f"loop-github-octo-repo-{number}")
    seat.serve().send(pull_comment("own", 21), comment("issue", 20), pull_comment("closed", 23))
    seat.hears(ref(21), "> own")
    seat.hears(ref(20), "> closed")
    assert seat.heard(ref(20)) == ["issue", "closed"]
