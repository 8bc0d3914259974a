import json

from router.coordinator import requests


def test_a_full_file_is_set_aside_in_place_of_the_one_before(seat, calls, monkeypatch):
    monkeypatch.setattr(requests, "AUDIT_MAX_BYTES", 1)
    for title in ("first", "second", "third"):
        calls("tasks", action="add", title=title)
    kept = {path.name: path.read_text().splitlines() for path in seat.home.glob("audit*")}
    titles = {name: [json.loads(line)["preview"].split()[-1] for line in lines] for name, lines in kept.items()}
    assert titles == {"audit.jsonl": ["third"], "audit.jsonl.1": ["second"]}
