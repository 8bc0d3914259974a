"""Whatever is in a record's file, it is either refused with a cause or can be used."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry import Record, Ref, RefError, Session, Store, StoreError, codec

ISSUE, PULL = Ref.parse("github:octo/repo#15"), Ref.parse("github:octo/repo#16")
GOOD = Record.new(ISSUE).data | {"pullRequests": [Session.new(PULL).data]}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\ud800\0"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["ref", "stamp", "target"]), inner),
    max_leaves=5,
)
FIELDS = st.dictionaries(st.sampled_from([*GOOD, "tmuxPane", "parent", "closedReason"]), JSON, max_size=3)
VIEWS = [name for name in dir(Record) if isinstance(getattr(Record, name), property)]


def use(raw):
    codec.salvage_refs(raw)
    try:
        record = codec.decode(raw)
    except ValueError as cause:
        assert str(cause)
        return
    for session in (record, *record.endpoints):
        for view in filter(dir(session).__contains__, VIEWS):
            getattr(session, view)
        session.touch(["key"])
    with suppress(StoreError):
        record.link(PULL)
    record.unlink(PULL)
    assert codec.decode(codec.encode(record)).ref == record.ref


@given(FIELDS, FIELDS)
def test_any_value_in_any_field(own, its_pulls):
    use(json.dumps(GOOD | {"pullRequests": [Session.new(PULL).data | its_pulls]} | own).encode())


@given(st.integers(0, 800), st.integers(0, 20), st.binary(max_size=4))
def test_any_damage_to_the_bytes(place, length, patch):
    raw = codec.encode(Record(GOOD))
    use(raw[:place] + patch + raw[place + length :])


# At these sizes, work that grows with the square would outlast the suite's time limit many times over.
@pytest.mark.parametrize("piece", ["a", "a/", "#", "#1", " ", ":", '"ref":"', '"ref" ', "["])
def test_a_million_of_one_thing(piece):
    for start in ("", "gitlab:host/", "local:", '"ref"'):
        text = start + piece * (1_000_000 // len(piece)) + "!"
        use(text.encode())
        with pytest.raises(RefError):
            Ref.parse(text)


def test_a_pull_request_that_is_listed_ever_so_often():
    record = Record(GOOD | {"pullRequests": [{"workItem": {"ref": str(PULL)}} for _ in range(30_000)]})
    record.unlink(PULL)
    assert "pullRequests" not in record.data


def test_a_record_is_not_written_larger_than_can_be_read(tmp_path):
    path, store = tmp_path / "any.json", Store(tmp_path)
    path.write_text(compact := json.dumps(GOOD | {"other": [[0] * 1000] * (codec.MAX_BYTES // 8000)}))
    with pytest.raises(StoreError, match="over 8 MiB"):
        store.touch(ISSUE, ["key"])
    assert path.read_text() == compact
