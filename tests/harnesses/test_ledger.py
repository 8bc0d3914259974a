import json
from dataclasses import astuple, replace

import pytest

from router.harnesses import Cursor, Found, kinds, ledger
from router.harnesses.ledger import Ledger

PI = kinds.load("pi")


class Books:
    def __init__(self, folder):
        self.file, self.transcript = folder / "ledger.jsonl", folder / "session.jsonl"
        self.ledger = Ledger(self.file)

    def write(self, *ids, to=None):
        with (to or self.transcript).open("a") as file:
            for one in ids:
                print(json.dumps({"type": "message", "text": '{"type": "compaction", "id": "quoted"}'}), file=file)
                print(json.dumps({"type": "compaction", "id": one}), file=file)

    def read(self, *others, kind=PI):
        self.ledger.collect(kind, "", tuple(map(str, (self.transcript, *others))))
        return astuple(self.ledger.count())


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)


def test_nothing_is_known_before_a_transcript_is_read(books):
    books.ledger.collect(PI, "")
    assert astuple(books.ledger.count()) == (None, False, "not-collected")
    books.transcript.touch()
    assert books.read() == (0, True, None)


def test_it_only_grows_and_counts_each_once(books):
    books.write("a")
    assert books.read() == (1, True, None)
    before = books.file.read_bytes()
    books.read()
    assert books.file.read_bytes() == before
    books.write("a", "b")
    assert books.read() == (2, True, None)
    assert books.file.read_bytes().startswith(before)
    assert books.file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text(""),
        lambda file: file.write_text(file.read_text().replace("message", "massage")),
        lambda file: file.write_text(file.read_text() + '{"type": "compact\n'),
    ],
    ids=["vanished", "shrank", "replaced", "garbled"],
)
def test_lost_history_keeps_the_count_unknown_for_good(books, harm):
    books.write("a")
    books.read()
    harm(books.transcript)
    assert books.read() == (1, False, "store-incomplete")
    books.write("b")
    assert books.read() == (2, False, "store-incomplete")


def test_a_budget_that_ran_out_is_cleared_by_reading_on(books, monkeypatch, tmp_path):
    books.write("a", "b")
    books.write("c", to=(other := tmp_path / "other.jsonl"))
    monkeypatch.setattr(ledger, "MAX_BYTES", other.stat().st_size + 1)
    monkeypatch.setattr(ledger, "MAX_FILES", 1)
    assert [books.read(other) for _ in range(3)] == [
        (1, False, "store-incomplete"),
        (2, False, "store-incomplete"),
        (3, True, None),
    ]


def test_an_unreadable_transcript_is_cleared_by_a_good_read(books):
    books.transcript.mkdir()
    assert books.read() == (None, False, "store-unreadable")
    books.transcript.rmdir()
    books.write("a")
    assert books.read() == (1, True, None)


def test_time_under_an_unsupported_harness_keeps_the_count_unknown_for_good(books):
    assert books.read(kind=kinds.load("command")) == (None, False, "harness-unsupported")
    books.write("a")
    assert books.read() == (1, False, "harness-unsupported")


def test_a_torn_last_line_is_incomplete_until_its_part_is_read_again(books):
    for one in "ab":
        books.write(one)
        books.read()
    books.file.write_bytes(books.file.read_bytes()[:-9])
    assert astuple(books.ledger.count()) == (1, False, "store-incomplete")
    assert books.read() == (2, True, None)


@pytest.mark.parametrize(
    "answer",
    [
        lambda reading: 1 / 0,
        lambda reading: {"compactions": ["x"]},
        lambda reading: Found((7,), {"f": Cursor(1, "")}),
        lambda reading: Found(("x",)),
        lambda reading: Found(cursors=dict.fromkeys(reading.cursors, Cursor(0, ""))),
        lambda reading: Found(cursors={"f": Cursor(reading.max_bytes + 1, "")}),
        lambda reading: Found(cursors={str(n): Cursor(1, "") for n in range(reading.max_files + 1)}),
        lambda reading: reading.cursors.clear() or Found(lost="yes"),
    ],
)
def test_an_answer_out_of_contract_leaves_the_ledger_as_it_was(books, answer):
    books.write("a")
    books.read()
    before = books.file.read_bytes()
    assert books.read(kind=replace(PI, compactions=answer)) == (1, True, None)
    assert books.file.read_bytes() == before


def test_a_line_that_is_damaged_after_the_cursors_moved_on_is_lost_history(books):
    for one in "ab":
        books.write(one)
        books.read()
    books.file.write_bytes(books.file.read_bytes()[9:])
    assert books.read() == (1, False, "store-incomplete")


def test_a_ledger_that_cannot_be_read_says_so_and_stops_nothing(books):
    books.file.mkdir()
    assert books.read() == (None, False, "store-unreadable")
