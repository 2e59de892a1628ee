"""Where a run's rows come from, and so what its progress is counted in."""

from enum import StrEnum

from replayflow.pipeline.config.settings import Config


class Source(StrEnum):
    """The source of a run's new rows. It is decided and stored when a run starts or resumes."""

    SIMULATOR = "simulator"
    """Collectors step the environment."""
    ACTORS = "actors"
    """The user's own programs step an `ExternalEnv`, and send their steps through an `Actor`."""
    RECORDED = "recorded"
    """There are no new rows. The run learns offline, from those that it began with."""

    @classmethod
    def of(cls, config: Config) -> "Source":
        """Works the source out from settings whose limits and `env.external` have been resolved."""
        expects_no_steps = config.collect.collectors == 0 and config.steps is None
        if not config.env.external:
            return cls.RECORDED if expects_no_steps else cls.SIMULATOR
        # An ExternalEnv never has collectors, so their absence says nothing. Its run is offline
        # only if it also has first rows and a limit on updates.
        is_given_rows = config.has_first_rows and config.learner_steps is not None
        return cls.RECORDED if expects_no_steps and is_given_rows else cls.ACTORS

    @property
    def collects(self) -> bool:
        """Whether new rows arrive while the run learns."""
        return self is not Source.RECORDED

    def clock(self, env_steps: int, learner_steps: int) -> int:
        """The count that schedules, snapshots and evaluations go by: steps, or offline updates."""
        return env_steps if self.collects else learner_steps

    def limit(self, config: Config) -> int | None:
        """The value of `clock` at which the run ends, if it has one."""
        return config.steps if self.collects else config.learner_steps
