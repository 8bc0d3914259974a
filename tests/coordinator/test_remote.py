from typing import get_args

from router.coordinator.remote import RemoteCommand


def test_commands_keep_the_tags_and_fields_that_released_seats_send():
    sent = {kind.__struct_config__.tag: set(kind.__struct_encode_fields__) for kind in get_args(RemoteCommand)}
    released = {
        "place": {"wish"},
        "open": {"child", "actor"},
        "look": {"refs"},
        "examine": {"ref", "limit"},
        "say": {"ref", "text", "actor"},
        "interrupt": {"ref"},
        "end": {"ref", "reason"},
        "remove": {"ref", "by_agent"},
    }
    assert {tag: fields - sent.get(tag, set()) for tag, fields in released.items()} == {tag: set() for tag in released}
