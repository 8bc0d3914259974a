"""The console: pages and a JSON API over `operations`, on a listener for the human and one for the tester."""

from router.web.console.app import Console

__all__ = ["Console"]
