"""Structs to and from JSON, with refs as their text."""

from functools import lru_cache
from types import UnionType
from typing import Any, TypeVar, cast

import msgspec

from registry.refs import Ref, RefError, Repo
from router.events import Event, as_stored

T = TypeVar("T")
DAMAGE = (msgspec.DecodeError, ValueError, RefError)  # what spoiled bytes raise
NOBODY = Ref.parse("local:damaged")
parse_ref = lru_cache(maxsize=4096)(Ref.parse)
encode = msgspec.json.Encoder(enc_hook=str).encode


def decode(raw: bytes, shape: type[T] | UnionType) -> T:
    return cast(T, msgspec.json.decode(raw, type=shape, dec_hook=_parse_name))


def encode_event(event: Event) -> bytes:
    return encode(as_stored(event))


def decode_event(raw: bytes, key: str, ref: str | None) -> Event:
    """Return the stored event or, if its bytes are damaged, a stand-in that says so."""
    try:
        return decode(raw, Event)
    except DAMAGE as error:
        reason = f"it is damaged in the inbox ({str(error)[:200]}); read it on the forge"
        return Event(key=key, kind="ignored", ref=stored_ref(ref) if ref else None, damaged=True, reason=reason)


def stored_ref(text: str) -> Ref:
    """Return the ref in a column, or NOBODY if it is damaged."""
    try:
        return parse_ref(text)
    except RefError:
        return NOBODY


def _parse_name(shape: type, text: Any) -> Ref | Repo:
    return parse_ref(text) if shape is Ref else Repo.parse(text)
