"""Every setting, once, typed and described."""

from replayflow.pipeline.config.settings import Config, Schedule, changed

__all__ = ["Config", "Schedule", "changed"]
