"""What comes back from a rescue file besides events: messages to send, and questions."""

import shutil

import pytest

from registry import Ref
from router.app import App
from router.errors import StorageError
from router.outbound.queue import Message, Result
from router.questions import Question
from router.storage import rescue
from tests.support.payloads import ref

QUESTION = Question(id="ab12", ref=Ref.parse(ref(15)), kind="permission", text="May I?", at=1, asker="a", notice="n")


@pytest.fixture
def sent(monkeypatch):
    payloads = []

    class Sender:
        def send(self, message, earlier_id):
            payloads.append(message.payload)
            return Result(state="sent")

    monkeypatch.setattr(App, "_sender_for", lambda *_: Sender())
    return payloads


def queue(desk, *texts):
    for text in texts:
        desk.app.outbound.put(Message(key=text, lane="forge", destination="an issue", payload=text))


def back_up(desk):
    desk.restart()
    return shutil.copy(desk.app.home.inbox, desk.app.home.state / "backup")


def lose_inbox(desk, replacement=None):
    file, db = desk.app.home.inbox, desk.app.inbox.db
    file.unlink()
    if replacement:
        shutil.move(replacement, file)
    with pytest.raises(StorageError):
        db.check_files()
    desk.restart()


def test_rescued_messages_are_sent_before_those_queued_since(desk, sent):
    queue(desk, "one", "two", "three")
    lose_inbox(desk)
    queue(desk, "four")
    rescue.restore(desk.app.inbox.db)
    desk.app.outbound.flush()
    assert sent == ["one", "two", "three", "four"]


def test_a_message_that_waits_in_a_backup_and_was_sent_since_is_not_sent_again(desk, sent):
    queue(desk, "one")
    backup = back_up(desk)
    desk.app.outbound.flush()
    queue(desk, "two")
    lose_inbox(desk, backup)
    rescue.restore(desk.app.inbox.db)
    desk.app.outbound.flush()
    assert (sent, desk.app.outbound.result("one").state) == (["one", "two"], "sent")


def test_a_rescued_question_is_still_open_with_its_notice(desk):
    desk.app.questions.ask(QUESTION, "answer it")
    lose_inbox(desk)
    assert desk.app.questions.open() == []
    rescue.restore(desk.app.inbox.db)
    assert desk.app.questions.require_open(QUESTION.id) == QUESTION
    assert [notice.text for notice in desk.app.notices.newest_first()] == ["answer it"]


def test_a_question_that_is_open_in_a_backup_and_was_answered_since_stays_answered(desk):
    desk.app.questions.ask(QUESTION, "answer it")
    backup = back_up(desk)
    desk.app.questions.settle(QUESTION, "deny", "user")
    lose_inbox(desk, backup)
    rescue.restore(desk.app.inbox.db)
    assert [question.outcome for question in desk.app.questions.all()] == ["deny"]
    desk.app.questions.prune(float("inf"))
    assert desk.app.questions.all() == []
