"""Proof that a delivery comes from the forge. Any one of the secrets will do, so that they can be rotated."""

import base64
import hmac
from collections.abc import Iterable, Mapping

from router.config.settings import Forge as ForgeConfig
from router.forges.base import Refusal

_HEADERS = {
    "github": ("X-Hub-Signature-256",),
    "gitea": ("X-Gitea-Signature", "X-Forgejo-Signature"),
    "gitlab": ("X-Gitlab-Token", "webhook-signature"),
}
_SIGNING_TOKEN = "whsec_"


def precheck(forge: ForgeConfig, secrets: list[str], headers: Mapping[str, str]) -> None:
    """Refuses what can be refused before the body is read."""
    if not any(secrets):
        raise Refusal("no_secret", "no secret is configured for this forge: set its secret_env or secret_file")
    if not _offered(forge, headers):
        raise Refusal("no_signature", f"missing signature: no {_HEADERS[forge.kind][0]} header; give the hook a secret")
    if forge.kind == "gitlab" and not _has_token(secrets, headers) and not _may_be_signed(secrets, headers):
        raise Refusal("bad_signature", "bad signature: the hook's token is not the configured secret")


def verify(forge: ForgeConfig, secrets: list[str], headers: Mapping[str, str], signed: bytes) -> None:
    if forge.kind == "gitlab":
        genuine = _has_token(secrets, headers) or _has_signature(secrets, headers, signed)
    else:
        prefix = "sha256=" if forge.kind == "github" else ""
        expected = (prefix + hmac.digest(key, signed, "sha256").hex() for key in _keys(secrets))
        genuine = _matches(_offered(forge, headers).lower(), map(str.encode, expected))
    if not genuine:
        raise Refusal("bad_signature", "bad signature: the hook's secret is not the configured one")


def _offered(forge: ForgeConfig, headers: Mapping[str, str]) -> str:
    for name in _HEADERS[forge.kind]:
        if signature := headers.get(name.lower()):
            return signature
    return ""


def _has_token(secrets: list[str], headers: Mapping[str, str]) -> bool:
    return _matches(headers.get("x-gitlab-token", ""), _keys(secrets))


def _may_be_signed(secrets: list[str], headers: Mapping[str, str]) -> bool:
    return "webhook-signature" in headers and any(map(_signing_key, secrets))


def _has_signature(secrets: list[str], headers: Mapping[str, str], body: bytes) -> bool:
    """The timestamp's age is not checked: a replay has the key of its original, and is dropped as a duplicate."""
    message = _raw(f"{headers.get('webhook-id', '')}.{headers.get('webhook-timestamp', '')}.") + body
    keys = filter(None, map(_signing_key, secrets))
    expected = [b"v1," + base64.b64encode(hmac.digest(key, message, "sha256")) for key in keys]
    return any(_matches(offered, expected) for offered in headers.get("webhook-signature", "").split())


def _signing_key(secret: str) -> bytes:
    try:
        return base64.b64decode(secret.removeprefix(_SIGNING_TOKEN)) if secret.startswith(_SIGNING_TOKEN) else b""
    except ValueError:
        return b""


def _keys(secrets: list[str]) -> list[bytes]:
    return [secret.encode(errors="surrogateescape") for secret in secrets if secret]


def _matches(offered: str, expected: Iterable[bytes]) -> bool:
    return any(hmac.compare_digest(_raw(offered), one) for one in expected)


def _raw(header: str) -> bytes:
    """The bytes that were sent: a server hands headers over as Latin-1."""
    return header.encode("latin-1", errors="backslashreplace")
