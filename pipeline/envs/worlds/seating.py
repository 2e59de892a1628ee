"""Makes a world a single environment, each of whose steps is one learning agent's action."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from replayflow.pipeline.config.settings import SELF, EnvSettings
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.info_sums import GAME_RESULTS, OWN_NUMBERS, Numbers, numbers_in
from replayflow.pipeline.envs.infos import OWN_INFO, Sealed, batchable, snapshot
from replayflow.pipeline.envs.worlds.lineup import Lineup
from replayflow.pipeline.envs.worlds.others import Others, OthersFactory, RandomOthers
from replayflow.pipeline.envs.worlds.world import Agent, TimeStep
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.sets import has_sets

_MIRRORED_SHARE = 0.8
"""The share of self-play's games in which the policy that learns plays every side."""
_MOST_RESETS = 100
_MOST_LATE_TURNS = 10_000
"""The others play on after the last seated agent has left, since it may come back, and since a game
is not decided yet. A world that never ends is given up after so many of their turns."""


@dataclass
class Tally:
    """The account of one episode of a world."""

    seated: Sequence[Agent]
    """The agents that the run's policy plays in it."""
    returns: dict[Agent, float] = field(default_factory=dict)
    """The return so far of each agent that has appeared, seated or not."""
    pending: set[Agent] = field(default_factory=set)
    """The seated agents that have acted, and have yet to see what came of it."""
    last_steps: dict[Agent, TimeStep] = field(default_factory=dict)
    """The last time step of each seated agent that has left."""
    is_over: bool = False

    def own_returns(self) -> list[float]:
        """The returns of the seated agents that have appeared."""
        return [self.returns[agent] for agent in self.seated if agent in self.returns]

    def result(self) -> Numbers:
        """Whether the one seated agent has returned more than the others do on average, the same,
        or less. Each is a 1 or a 0, under its name in `GAME_RESULTS`."""
        theirs = [value for agent, value in self.returns.items() if agent not in self.seated]
        lead = sum(self.own_returns()) - fmean(theirs or [0])
        return dict(zip(GAME_RESULTS, map(float, (lead > 0, lead == 0, lead < 0)), strict=True))


class SeatedWorld:
    """A world in which the run's policy plays the seated agents, and `others` plays the rest.

    Its observation is that of the seated agent whose `turn` it is. In a game one agent is seated,
    and successive episodes, like successive seeds, go through the sides.
    """

    def __init__(self, world: Any, instance: int, lineup: Lineup, others: Others) -> None:
        """`world` is a `World`, or a proxy for one. `instance` is its number in its stepper."""
        self.env, self.others, self.metadata = world, others, world.metadata
        self.observation_space, self.action_space = lineup.roster.spaces[lineup.learners[0]]
        self._instance, self._lineup = instance, lineup
        self._has_sets = has_sets(self.observation_space)
        self._rng, self._number = np.random.default_rng(instance), instance
        self._seals_info = self._seals_numbers = False
        self._results: list[TimeStep] = []
        self.has_moved = True
        """Whether the last call has changed what `render` shows."""

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        """Begins an episode.

        The others may end it before a seated agent's first turn. It counts all the same, so the
        first turn of a later episode stands in, and the step that answers it ends this one.
        """
        self._number = self._number + 1 if seed is None else seed
        if seed is not None:
            self._rng = np.random.default_rng([2, seed])
        self.tally = latest = self._begin(self._number, seed)
        for later in range(1, _MOST_RESETS + 1):
            if not latest.is_over:
                self.has_moved = True
                return self.turn.obs, self._info([])
            latest = self._begin(self._number + later, None)
        raise InputError(f"No agent that learns has had a turn in {_MOST_RESETS} episodes.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Takes the action of the agent whose turn it is, and plays on to the next seated one's."""
        tally, clock = self.tally, self.turn.clock
        if not tally.is_over:
            tally.pending.add(self.turn.agent)
            self._results = self._play_on(tally, self.env.step(action))
        self.has_moved = tally.is_over or self.turn.clock != clock
        reward = sum(one.reward for one in self._results)
        return self.turn.obs, reward, tally.is_over, False, self._info(self._results)

    def take_results(self) -> list[TimeStep]:
        """Gives up the time steps by which the last step has told seated agents what came of their
        actions. A reset leaves them alone."""
        results, self._results = self._results, []
        return results

    def seal_info(self) -> None:
        """From now on, adds the info of the agent that is to act to each info, as `OWN_INFO`."""
        self._seals_info = True

    def seal_numbers(self) -> None:
        """From now on, adds the sum of the numbers in each step's results, as `OWN_NUMBERS`."""
        self._seals_numbers = True

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _begin(self, number: int, seed: int | None) -> Tally:
        seated, settings = self._lineup.learners, self._lineup.settings
        is_mirrored = settings.others == SELF and self._rng.random() < _MIRRORED_SHARE
        if settings.game and not is_mirrored:
            seated = [seated[number % len(seated)]]
        self.others.begin(self._instance, self._rng)
        self._play_on(tally := Tally(seated), self.env.reset(seed=seed))
        return tally

    def _play_on(self, tally: Tally, shown: list[TimeStep]) -> list[TimeStep]:
        """Has the others play up to a seated agent's turn, or to the episode's end.

        Returns the time steps that tell seated agents what came of their actions.
        """
        results, late_turns = [], 0
        while True:
            for one in shown:
                tally.returns[one.agent] = tally.returns.get(one.agent, 0) + one.reward
                if one.agent in tally.pending:
                    tally.pending.remove(one.agent)
                    results.append(one)
                if one.has_ended and one.agent in tally.seated:
                    tally.last_steps[one.agent] = one
            if shown and not shown[-1].has_ended and shown[-1].agent in tally.seated:
                self.turn = shown[-1]
                return results
            late_turns += len(tally.last_steps) == len(tally.seated) and not tally.pending
            if not shown or shown[-1].has_ended or late_turns > _MOST_LATE_TURNS:
                tally.is_over = True
                return results
            shown = self.env.step(self.others.act(self._instance, shown[-1]))

    def _info(self, results: Sequence[TimeStep]) -> dict[str, Any]:
        own, info, tally = self.turn.info, dict[str, Any](), self.tally
        if (mask := own.get(INFO_MASK)) is not None:
            info[INFO_MASK] = batchable(mask, self._has_sets)
        if self._seals_info:
            info[OWN_INFO] = Sealed(snapshot(own))
        if self._seals_numbers:
            numbers: Counter[str] = Counter()
            for one in results:
                numbers.update(numbers_in(one.info, self._has_sets))
            if tally.is_over and self._lineup.settings.game:
                numbers.update(tally.result())
            info[OWN_NUMBERS] = Sealed(numbers)
        return info


class Worlds(Copies):
    """Several worlds as one vector environment. Until `seat`, their others play at random."""

    envs: Sequence[SeatedWorld]

    def __init__(self, worlds: Sequence[Any], settings: EnvSettings, whole_info: bool) -> None:
        """`whole_info` says that the user's own metrics want the agents' infos."""
        self.lineup, self._whole_info = Lineup(worlds[0].roster, settings), whole_info
        others = RandomOthers(self.lineup)
        seated = [SeatedWorld(one, index, self.lineup, others) for index, one in enumerate(worlds)]
        super().__init__(seated, settings.aux_keys)

    def seat(self, factory: OthersFactory) -> None:
        """Has the others of `factory` play, from the next reset on."""
        others = factory(self.lineup)
        for world in self.envs:
            world.others = others

    def batched(self, infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Any number of agents' `infos` in a vector environment's form, if they are wanted."""
        batch: dict[str, Any] = {}
        if self._whole_info:
            vector = VectorEnv[Any, Any, Any]()
            vector.num_envs, is_ragged = len(infos), has_sets(self.single_observation_space)
            for place, info in enumerate(infos):
                own = {key: batchable(v, is_ragged) for key, v in info.items() if v is not None}
                batch = vector._add_info(batch, own, place)
        return batch
