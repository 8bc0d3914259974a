"""The user's settings: what they are, and how `config.toml` is read."""

from router.config.loading import load
from router.config.settings import Address, Command, Config, ForgeConfig, HarnessConfig, RepoConfig

__all__ = ["Address", "Command", "Config", "ForgeConfig", "HarnessConfig", "RepoConfig", "load"]
