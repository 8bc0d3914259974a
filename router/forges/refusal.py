"""Why a webhook was turned away."""

from typing import Literal

Cause = Literal["no_secret", "no_signature", "bad_signature", "not_json", "too_deep", "wrong_shape"]
_UNAUTHORIZED = ("no_secret", "no_signature", "bad_signature")


class Refusal(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = 401 if cause in _UNAUTHORIZED else 400
