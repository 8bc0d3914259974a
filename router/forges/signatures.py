"""Compares a webhook's signature with the configured secrets. Any one will do, so that they can be rotated."""

import hmac
from collections.abc import Iterable, Mapping

from router.forges.base import Refusal


def require_header(headers: Mapping[str, str], *names: str) -> None:
    if not first_header(headers, *names):
        raise Refusal("no_signature", f"missing signature: no {names[0]} header; give the hook a secret")


def first_header(headers: Mapping[str, str], *names: str) -> str:
    return next(filter(None, (headers.get(name.lower()) for name in names)), "")


def require_hmac(offered: str, secrets: list[str], signed: bytes, prefix: str = "") -> None:
    """Refuse unless `offered` is `prefix` and the HMAC-SHA256 of `signed`, in hex."""
    expected = (prefix + hmac.digest(key, signed, "sha256").hex() for key in as_keys(secrets))
    if not matches(offered.lower(), map(str.encode, expected)):
        raise wrong_secret()


def wrong_secret() -> Refusal:
    return Refusal("bad_signature", "bad signature: the hook's secret is not the configured one")


def as_keys(secrets: list[str]) -> list[bytes]:
    return [secret.encode(errors="surrogateescape") for secret in secrets if secret]


def matches(offered: str, expected: Iterable[bytes]) -> bool:
    return any(hmac.compare_digest(header_bytes(offered), one) for one in expected)


def header_bytes(header: str) -> bytes:
    """Return the bytes that were sent. A server hands headers over as Latin-1."""
    return header.encode("latin-1", errors="backslashreplace")
