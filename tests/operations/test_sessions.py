import pytest

from registry import NoRecord, Ref, codec
from router.operations import sessions

ISSUE, PULL = Ref.parse("github:octo/repo#15"), Ref.parse("github:octo/repo#16")
VERBS = [sessions.pause, sessions.resume, sessions.close, sessions.reset]


@pytest.fixture
def seat(desk, monkeypatch):
    monkeypatch.setattr(sessions, "dispatch", lambda _seat: None)
    desk.add(str(ISSUE))
    sessions.link(desk.app, ISSUE, PULL)
    return desk.app


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_reads_its_record_once(seat, monkeypatch, verb):
    reads, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda raw: reads.append(raw) or decode(raw))
    verb(seat, ISSUE)
    assert len(reads) == 1


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_on_a_linked_pull_request_names_its_record(seat, verb):
    with pytest.raises(NoRecord, match=f"no record for {PULL}; it is listed under {ISSUE}"):
        verb(seat, PULL)
