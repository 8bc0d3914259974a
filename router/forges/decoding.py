"""Decodes a forge's JSON into typed objects, with limits on nesting and on values."""

import binascii
from array import array
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from registry.refs import RefError, Repo
from router.config.settings import ForgeConfig
from router.forges.base import Refusal
from router.text import one_line

T = TypeVar("T")

MAX_DEPTH = 100
_YEAR_2200 = 7_258_118_400
_FORM = b"payload="
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Number = Annotated[int, Meta(ge=1, lt=10**18)]  # what a ref can hold
Name = Annotated[str, Meta(max_length=1024, pattern=r"\A[^\x00-\x1f]*\Z")]  # a login, a commit or a repository
Time = str | None


def payload_of(body: bytes) -> bytes:
    """Return the JSON of a delivery: the body itself, or the one field of a form."""
    if not body.startswith(_FORM):
        return body
    # Gitea's signature cannot be checked before this is done, and urllib would take seconds over a large form.
    # Quoted-printable is the same encoding with `=` for `%`, and its decoder is in C.
    field = body.removeprefix(_FORM).partition(b"&")[0]
    return binascii.a2b_qp(field.replace(b"=", b"%3D").replace(b"%", b"=").replace(b"+", b" "))


def decode(payload: bytes, shape: type[T]) -> T:
    too_deep = f"the JSON is nested more than {MAX_DEPTH} deep"
    try:
        decoded = msgspec.json.decode(payload, type=shape)
    except msgspec.ValidationError as error:
        raise wrong_shape(str(error)) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal("not_json", f"the body is not JSON: {one_line(str(error), 200)}") from None
    except RecursionError:
        raise Refusal("too_deep", too_deep) from None
    if _is_too_deep(payload):
        raise Refusal("too_deep", too_deep)
    return decoded


def _is_too_deep(json: bytes) -> bool:
    """Return True if the JSON nests deeper than `MAX_DEPTH`. The decoder's own limit varies with the stack."""
    past_limit = MAX_DEPTH + 1
    openings = len(json) - len(json.replace(b"[", b"", past_limit).replace(b"{", b"", past_limit))  # beats `count`
    if openings <= MAX_DEPTH:
        return False
    structure = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _ALL_BUT_STRUCTURE)
    outside_strings = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0) > MAX_DEPTH


def wrong_shape(detail: str) -> Refusal:
    return Refusal("wrong_shape", f"the delivery has the wrong shape: {one_line(detail, 200)}")


def need(value: T | None, field: str) -> T:
    if value is None:
        raise wrong_shape(f"`{field}` is missing")
    return value


@lru_cache(maxsize=256)
def repo_at(forge: ForgeConfig, path: str) -> Repo:
    try:
        if (repo := forge.repo(path)).path == path:
            return repo
    except RefError:
        pass
    raise wrong_shape(f"{path[:100]!r} is not a repository's name")


def seconds(time: Time) -> int:
    """Parse a time into whole seconds, the finest that all webhooks have. Return 0 if it is missing or absurd."""
    try:
        moment = datetime.fromisoformat((time or "").replace(" UTC", "Z").replace(" +", "+").replace(" -", "-"))
    except ValueError:
        return 0
    stamp = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    return stamp if 0 < stamp < _YEAR_2200 else 0
