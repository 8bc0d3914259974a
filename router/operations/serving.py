"""serve.json, where `router serve` gives its address and config, so that `doctor` can check them."""

import json
import logging
from pathlib import Path

import msgspec

from registry.files import replace, try_lock
from router.config import Config
from router.config.loading import read_toml
from router.errors import ConfigError
from router.events import digest
from router.home import Home

log = logging.getLogger(__name__)


class ServeInfo(msgspec.Struct, frozen=True):
    pid: int
    health_url: str
    config: str  # the `config_digest` at its start or latest reload
    fixed_settings: str  # the `fixed_settings` at its start


def config_digest(file: Path) -> str:
    """Return a fingerprint of the settings in the file, whatever its comments and layout."""
    try:
        return digest(json.dumps(read_toml(file), sort_keys=True, default=str))
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None


def fixed_settings(config: Config) -> str:
    """Return the settings that only a restart can change."""
    console = config.console
    return repr((config.server.listen, config.metrics.listen, console.listen, console.tester_listen, config.log))


def is_running(home: Home) -> bool:
    if not home.serve_lock.exists():
        return False
    with try_lock(home.serve_lock) as free:
        return not free


def write_info(home: Home, info: ServeInfo) -> None:
    try:
        replace(home.serve_info, msgspec.json.encode(info))
    except OSError as error:  # a full disk must not keep `serve` from answering
        log.warning("cannot write %s: %s", home.serve_info, error.strerror)


def read_info(home: Home) -> ServeInfo | None:
    try:
        return msgspec.json.decode(home.serve_info.read_bytes(), type=ServeInfo)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
