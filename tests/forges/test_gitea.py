import msgspec
import pytest

from router.forges.building import Origin
from router.forges.github_style.webhook import Comment, Issue, Review
from tests.forges.deliveries import AT1, FORGES, T2, comment, hook, issue, pull, send

POLLED = msgspec.convert(pull(), Issue).topic(Origin("hub", FORGES["gitea"].repo("octo/repo")))


def review(kind="pull_request_comment", text="Hm", sender="rev", **fields):
    [event] = send("gitea", kind, hook("reviewed", sender, pull_request=pull(**fields), review={"content": text}))
    return event


@pytest.mark.parametrize(
    ("kind", "verdict"), [("approved", "approved"), ("rejected", "changes_requested"), ("comment", "commented")]
)
def test_a_review_is_a_hint(kind, verdict):
    event = review(f"pull_request_{kind}")
    assert (event.kind, event.verdict, event.text, event.actor) == ("review", verdict, "Hm", "rev")
    assert (event.hint, event.at) == (True, AT1)


@pytest.mark.parametrize(
    "other",
    [{"kind": "pull_request_approved"}, {"text": "Oh"}, {"sender": "al"}, {"updated_at": T2}, {"review_comments": 1}],
)
def test_a_review_is_known_by_its_content_and_time(other):
    assert review().key == review().key
    assert review().subject != review(**other).subject


@pytest.mark.parametrize(
    ("state", "verdict"),
    [("REQUEST_CHANGES", "changes_requested"), ("COMMENT", "commented"), ("PENDING", None), ("REQUEST_REVIEW", None)],
)
def test_a_polled_review(state, verdict):
    event = msgspec.convert({"id": 1, "state": state}, Review).event(POLLED)
    assert (event.kind, event.verdict) == ("review" if verdict else "ignored", verdict)


def test_an_inline_reply_has_one_key_though_its_hook_names_no_file():
    payload = hook("created", issue=issue(number=16), comment=comment(), is_pull=True)
    [pushed] = send("gitea", "issue_comment", payload)
    polled = msgspec.convert(comment(path="a.py", position=4), Comment).event(POLLED)
    assert (polled.key, polled.kind, polled.line, pushed.item.pull) == (pushed.key, "review_comment", 4, True)


def test_a_deleted_branch_keeps_its_name():
    gone = pull(head={"ref": "refs/pull/16/head", "label": "issue-15"})
    assert send("gitea", "pull_request", hook("edited", pull_request=gone))[0].item.branch == "issue-15"
