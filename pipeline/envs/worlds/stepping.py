"""Steps worlds, and pairs each agent's action with that agent's own next turn."""

import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.copies import Vector
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Episode, Mask, Seat, Step, Turns
from replayflow.pipeline.envs.worlds.lineup import flat_observation
from replayflow.pipeline.envs.worlds.seating import Worlds
from replayflow.pipeline.envs.worlds.world import TimeStep
from replayflow.pipeline.spaces.masks import allows_an_action
from replayflow.pipeline.spaces.spaces import Observations

_Row = tuple[Mapping[str, NDArray[Any]], int]
"""A batch, and the place of one row in it."""


class WorldStepper(Stepper):
    """A stepper whose instances are worlds. Each of its steps has `turns`.

    An episode is a world's. Its return, and its sums of the numbers in `info`, are the means over
    the seated agents that took part. Its length counts all of their steps.
    """

    env: Worlds

    @property
    def seats(self) -> Sequence[Seat]:
        return list(itertools.product(range(self.num_envs), self.env.lineup.learners))

    @property
    def acting(self) -> Sequence[Seat]:
        return [(index, world.turn.agent) for index, world in enumerate(self.env.envs)]

    def has_moved(self, instance: int) -> bool:
        return self.env.envs[instance].has_moved

    def reset(self, seed: int, wanted: Mask | None = None) -> None:
        self._acted_in: dict[Seat, Step] = {}
        """The step that holds each agent's latest observation and action."""
        super().reset(seed, wanted)

    def step(self, action: Any) -> Step:
        acted, step = self.acting, super().step(action)
        self._acted_in |= dict.fromkeys(acted, step)
        results = [
            (instance, shown)
            for instance, world in enumerate(self.env.envs)
            for shown in world.take_results()
        ]
        step.turns = Turns(acted, self.acting, self._closed(step, results) if results else None)
        return step

    def _closed(self, step: Step, results: Sequence[tuple[int, TimeStep]]) -> Step:
        """The agents' transitions that end in `results`, which came with `step`."""
        seats = [(instance, shown.agent) for instance, shown in results]
        begun = [(self._acted_in[seat], seat[0]) for seat in seats]
        obs = [(first.obs, instance) for first, instance in begun]
        next_obs = [
            self._last_obs(shown, before) if shown.has_ended else (step.next_obs, instance)
            for (instance, shown), before in zip(results, obs, strict=True)
        ]
        return Step(
            obs=_gathered(obs),
            action=_gathered([(first.action, instance) for first, instance in begun]),
            reward=np.array([shown.reward for _, shown in results], np.float64),
            next_obs=_gathered(next_obs),
            terminated=np.array([shown.terminated for _, shown in results]),
            truncated=np.array([shown.truncated for _, shown in results]),
            valid=np.ones(len(results), bool),
            info=self.env.batched([shown.info for _, shown in results]),
            episodes={},
            seats=seats,
        )

    def _last_obs(self, shown: TimeStep, before: _Row) -> _Row:
        """The observation in which an agent's episode has ended, or if it has none, that `before`.

        PettingZoo's masks allow nothing out of turn, and a truncated episode's value needs a
        choice. So such a mask is replaced by one that allows every action.
        """
        if shown.obs is None:
            return before
        spaces, obs = self.spaces, flat_observation(self.spaces, shown)
        legal = spaces.legal(obs, np) if shown.truncated else None
        if legal is not None and not allows_an_action(spaces.actions, legal)[0]:
            obs |= {part.name: np.ones_like(obs[part.name]) for part in spaces.mask_parts}
        return obs, 0

    def _episode(
        self, instance: int, terminated: bool, obs: Observations, info: Mapping[str, Any]
    ) -> Episode:
        """Sums a world's episode up. Its outcome is the worst that a seated agent has reported."""
        tally = self.env.envs[instance].tally
        returns = tally.own_returns() or [0]
        outcomes = [
            self._outcomes.read(instance, last.info, None, last.terminated)
            for last in tally.last_steps.values()
        ]
        sums = {name: total / len(returns) for name, total in self._take_sums(instance).items()}
        if self.env.lineup.settings.game and not tally.is_over:  # It is judged as it stands.
            sums |= tally.result()
        return Episode(
            total_reward=fmean(returns),
            length=self._lengths.item(instance),
            outcome=min((one for one in outcomes if one is not None), default=None),
            info_sums=sums,
        )


def stepper_class(env: Vector) -> type[Stepper]:
    """The class of stepper that `env` takes."""
    return WorldStepper if isinstance(env, Worlds) else Stepper


def _gathered(rows: Sequence[_Row]) -> dict[str, NDArray[Any]]:
    return {name: np.array([batch[name][place] for batch, place in rows]) for name in rows[0][0]}
