"""Turns templates into pages. Whatever they print is cleaned and escaped."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from registry import Ref, StoreError
from registry.records import timestamp
from router.errors import RouterError, Wait
from router.text import clean

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class Attempt(NamedTuple):
    value: Any = None
    fault: str | None = None


def draw(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _attempt(load: Callable[[], object]) -> Attempt:
    """A section that cannot be read says so, and the rest of its page is drawn."""
    try:
        return Attempt(load())
    except (RouterError, StoreError, Wait, OSError) as error:
        return Attempt(fault=str(error))


def _duration(seconds: float) -> str:
    return next((f"{seconds / size:.0f} {unit}" for size, unit in _UNITS if seconds >= size), f"{seconds * 1e3:.0f} ms")


def _moment(at: float | str) -> Markup:
    """How long ago, or how soon. A record's times are whatever another program wrote."""
    try:
        seconds = datetime.fromisoformat(at).timestamp() if isinstance(at, str) else at
        exact, ago = timestamp(seconds), time.time() - seconds
    except (ValueError, OverflowError):
        return Markup()
    words = "just now" if abs(ago) < 60 else f"{_duration(ago)} ago" if ago > 0 else f"in {_duration(-ago)}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(exact, words)


def _web_url(url: str) -> str:
    """Escaping does not stop a `javascript:` link."""
    return url if re.match("https?://", url) else ""


def _item_url(ref: Ref | str) -> str:
    return f"/item?{urlencode({'ref': str(ref)})}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("router.web.console"),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else clean(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(attempt=_attempt)
_templates.filters.update(duration=_duration, moment=_moment, web_url=_web_url, item_url=_item_url)
