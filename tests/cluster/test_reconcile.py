import time

import pytest

from registry import Record, Ref
from router.cluster import reconcile

REF = Ref.parse("github:octo/repo#15")
NOON = 1_767_614_400  # of 5 January 2026, UTC


@pytest.fixture(autouse=True)
def west_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        yield
    time.tzset()


def followed_since(created):
    record = Record.new(REF)
    record.data["createdAt"] = created
    return reconcile._recorded([record])[REF.repo]


@pytest.mark.parametrize("created", ["2026-01-05T12:00:00Z", "2026-01-05T13:00:00+01:00", "2026-01-05 12:00:00"])
def test_a_repository_is_followed_from_its_records_making_in_any_time_zone(created):
    assert followed_since(created) == NOON - reconcile.SKEW


@pytest.mark.parametrize("created", [None, "", "yesterday"])
def test_a_record_without_a_time_is_followed_from_now(created):
    assert time.time() <= followed_since(created) <= time.time()
