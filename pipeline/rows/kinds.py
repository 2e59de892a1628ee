"""The kinds of row that a replay can hold. All that depends on the kind is asked of its class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.worlds.stepping import WorldStepper
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.recurrent_state import STATE, state_width
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.rows.by_agent import ByAgent
from replayflow.pipeline.rows.hindsight import Hindsight, open_rules
from replayflow.pipeline.rows.n_step import NStep
from replayflow.pipeline.rows.sequences import Schema, Sequences, overlapping_pieces
from replayflow.pipeline.spaces.spaces import Spaces

_PIECE_STEPS = 1000
"""A long recorded episode is cut after so many steps, which is where hindsight cuts it anyway."""
_SEQUENCE_STEPS = 16
_WITH_MEMORY = "With agent.memory, a row's stored state would belong to its real goal."


@dataclass(frozen=True)
class RowKind:
    """The plain kind of row: one n-step transition for each step. Other kinds override it."""

    config: Config

    needs_episodes: ClassVar[bool] = False
    """Whether its rows can be made only from recorded data that marks episodes."""
    relabels: ClassVar[bool] = False
    """Whether its adder computes rewards of its own, for which it needs each step's `info`."""
    lane_steps: ClassVar[int | None] = _PIECE_STEPS
    """A recorded episode may be cut after so many steps, so that its pieces load side by side."""

    @property
    def learned_steps(self) -> int:
        """How many steps of one row an update learns from."""
        return 1

    def schema(self, spaces: Spaces) -> Schema:
        """The shape and dtype of each field of a row."""
        return spaces.row_schema()

    @contextmanager
    def open_adder(
        self, spaces: Spaces, recipe: Recipe, rng: np.random.Generator, stepper: Stepper | None
    ) -> Iterator[Adder]:
        """Yields an adder of such rows, for the steps of `stepper`, which has yet to take any."""
        spans_steps = isinstance(stepper, WorldStepper) and self.config.agent.n_step > 1
        yield ByAgent(self._n_step) if spans_steps else self._n_step()

    def most_rows(self, steps: int, episodes: int) -> int:
        """A close upper bound on the rows that come of so many steps, in so many episodes."""
        return steps

    def steps_in(self, rows: int) -> int | None:
        """About how many steps so many rows stand for. None if each step is exactly one row."""
        return None

    def recorded_pieces(self, steps: Rows) -> Iterator[tuple[Rows, dict[str, int]]]:
        """Yields recorded episodes for the adder, with fields to overwrite in their rows."""
        yield steps, {}

    def defaults(self, spaces: Spaces) -> dict[str, Any]:
        """Values, by dotted key, for the settings that count rows, where those are left open."""
        return {}

    def check(self) -> None:
        """Refuses settings that contradict this kind of row."""
        if (self.config.replay.sequence, self.config.replay.burn_in) != (None, None):
            raise InputError("replay.sequence and replay.burn_in apply only with agent.memory.")

    def check_env(self, env: EnvFacts) -> None:
        """Refuses an environment that cannot give such rows."""

    def _n_step(self) -> NStep:
        agent = self.config.agent
        return NStep(agent.gamma, agent.n_step, bool(agent.clip_rewards))


class HindsightRows(RowKind):
    """Rows for each transition and for `replay.hindsight` copies, under goals that were reached."""

    relabels = True

    @staticmethod
    def obstacle(config: Config, env: EnvFacts) -> str | None:
        """Why a run cannot have such rows, or None if it can."""
        if env.agents is not None:
            return "The goals of a PettingZoo environment are not relabelled."
        if env.goals is None:
            return (
                "The observation is no Dict with observation, achieved_goal and desired_goal, "
                "so there is no goal to relabel."
            )
        return _WITH_MEMORY if config.agent.memory else env.goals.obstacle

    @property
    def _copies(self) -> int:
        return self.config.replay.hindsight or 0

    @contextmanager
    def open_adder(
        self, spaces: Spaces, recipe: Recipe, rng: np.random.Generator, stepper: Stepper | None
    ) -> Iterator[Adder]:
        with open_rules(recipe, stepper) as (rules, ends_at_goal):
            yield Hindsight(self._n_step(), self._copies, rules, rng, ends_at_goal)

    def most_rows(self, steps: int, episodes: int) -> int:
        return steps * (1 + self._copies)

    def steps_in(self, rows: int) -> int:
        return rows // (1 + self._copies)

    def defaults(self, spaces: Spaces) -> dict[str, Any]:
        """The replay holds as many steps as it would without copies, unless they are images."""
        if spaces.has_images:
            return {}
        return {"replay.capacity": self.config.replay.capacity * (1 + self._copies)}

    def check_env(self, env: EnvFacts) -> None:
        if obstacle := self.obstacle(self.config, env):
            raise _no_hindsight(self.config, obstacle)


class SequenceRows(RowKind):
    """Rows that are stretches of an episode and overlap by half, for an agent with memory."""

    needs_episodes = True
    lane_steps = None  # `recorded_pieces` has cut the long episodes already.

    @property
    def steps(self) -> int:
        """The number of steps in a row, the burn-in included."""
        replay = self.config.replay
        return replay.sequence or max(_SEQUENCE_STEPS, 2 * (replay.burn_in or 0))

    @property
    def burn_in(self) -> int:
        """The number of steps at a row's start that only warm the recurrent state up."""
        given = self.config.replay.burn_in
        return self.steps // 4 if given is None else given

    @property
    def learned_steps(self) -> int:
        return self.steps - self.burn_in

    def schema(self, spaces: Spaces) -> Schema:
        """A row holds each observation once, so it has one more of them than it has steps."""
        steps, actions = self.steps, spaces.actions
        return {
            **{part.name: ((steps + 1, *part.shape), part.dtype) for part in spaces.parts},
            **{part.name: ((steps, *part.shape), part.dtype) for part in actions.parts},
            "reward": ((steps,), "float32"),
            STATE: ((state_width(self.config.agent.memory, actions),), "float32"),
            "length": ((), "int32"),
            "burn_in": ((), "int32"),
            "terminated": ((), "bool"),
        }

    @contextmanager
    def open_adder(
        self, spaces: Spaces, recipe: Recipe, rng: np.random.Generator, stepper: Stepper | None
    ) -> Iterator[Adder]:
        clips = bool(self.config.agent.clip_rewards)
        new_adder = partial(Sequences, self.schema(spaces), self.burn_in, clips)
        yield ByAgent(new_adder) if isinstance(stepper, WorldStepper) else new_adder()

    def most_rows(self, steps: int, episodes: int) -> int:
        return min(steps // (self.steps // 2) + episodes, steps)

    def steps_in(self, rows: int) -> int:
        return rows * (self.steps // 2)

    def recorded_pieces(self, steps: Rows) -> Iterator[tuple[Rows, dict[str, int]]]:
        beginnings, continuations = overlapping_pieces(steps, self.steps, _PIECE_STEPS)
        yield beginnings, {}
        if len(continuations["reward"]):
            # To the adder each piece is an episode, whose first sequence needs no burn-in.
            yield continuations, {"burn_in": self.burn_in}

    def defaults(self, spaces: Spaces) -> dict[str, Any]:
        """A batch and the replay hold about as many steps as they would without memory."""
        learn, capacity = self.config.learn, self.config.replay.capacity
        return {
            "replay.sequence": self.steps,
            "replay.burn_in": self.burn_in,
            "replay.capacity": max(2 * capacity // self.steps, learn.start_rows),
            "learn.batch_size": max(learn.batch_size // self.steps, 8),
        }

    def check(self) -> None:
        if self.config.replay.hindsight:
            raise _no_hindsight(self.config, _WITH_MEMORY)
        if not self.config.agent.is_built_in:
            raise InputError(
                "agent.memory cannot take your own agent.kind. It works with dqn, td3 and sac."
            )
        if 2 * self.burn_in > self.steps:
            raise InputError(
                f"replay.burn_in ({self.burn_in}) is more than half of replay.sequence "
                f"({self.steps}). Sequences overlap by half, so some steps would never be learned "
                "from."
            )


def row_kind(config: Config) -> RowKind:
    """The kind of row that a run with these settings has."""
    if config.agent.memory:
        return SequenceRows(config)
    return HindsightRows(config) if config.replay.hindsight else RowKind(config)


def _no_hindsight(config: Config, obstacle: str) -> InputError:
    return InputError(f"replay.hindsight={config.replay.hindsight} cannot apply. {obstacle}")
