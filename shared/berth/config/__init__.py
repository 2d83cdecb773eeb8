"""Reads a KubeSchedulerConfiguration into the effective configuration."""

from berth.config.installed import installed_plugins
from berth.config.loading import Loaded, load_config, parse_config, read_config

__all__ = ["Loaded", "installed_plugins", "load_config", "parse_config", "read_config"]
