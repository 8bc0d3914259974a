"""Structs to and from JSON, with refs as their text."""

from functools import lru_cache
from types import UnionType
from typing import Any, TypeVar, cast

import msgspec

from registry.refs import Ref, Repo

T = TypeVar("T")
parse_ref = lru_cache(maxsize=4096)(Ref.parse)
encode = msgspec.json.Encoder(enc_hook=str).encode


def decode(raw: bytes, shape: type[T] | UnionType) -> T:
    return cast(T, msgspec.json.decode(raw, type=shape, dec_hook=_revive))


def _revive(shape: type, text: Any) -> Ref | Repo:
    return parse_ref(text) if shape is Ref else Repo.parse(text)
