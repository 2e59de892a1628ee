"""Declares the settings, and reads, layers and writes them."""

from replayflow.pipeline.config.life import Life
from replayflow.pipeline.config.resolved import ResolvedConfig
from replayflow.pipeline.config.settings import LIVES, Config, changed, settings_with
from replayflow.pipeline.config.source import Source
from replayflow.pipeline.config.values import Schedule

__all__ = [
    "LIVES",
    "Config",
    "Life",
    "ResolvedConfig",
    "Schedule",
    "Source",
    "changed",
    "settings_with",
]
