"""Scores uniformly random actions: what a policy has to beat."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.stepping import Episode
from replayflow.pipeline.progress.metrics import Summary, summarize
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.spaces.spaces import Observations, Spaces

# Short episodes are cheap, so more of them are played, up to as many as in an evaluation.
_LEAST_EPISODES, _ENOUGH_STEPS = 3, 500


class _TooLongError(Exception):
    pass


class _RandomPolicy:
    def __init__(self, spaces: Spaces, seed: int) -> None:
        self._spaces, self._rng, self.steps_left = spaces, np.random.default_rng(seed), 0.0

    def act(self, obs: Observations) -> Any:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _TooLongError
        count = len(next(iter(obs.values())))
        return self._spaces.actions.random(count, self._spaces.legal(obs, np), self._rng)


def score_random_baseline(
    player: Player, seed: int, most_steps: float, observe: Callable[..., None]
) -> Summary | None:
    """None if an episode takes over `most_steps`: random actions may never end one."""
    stepper, episodes = player.instances(), list[Episode]()
    policy = _RandomPolicy(stepper.spaces, seed)

    def sizes() -> Iterator[int]:
        while (left := player.episodes - len(episodes)) and (
            len(episodes) < _LEAST_EPISODES or sum(one.length for one in episodes) < _ENOUGH_STEPS
        ):
            policy.steps_left = most_steps
            # Instances that step as one array cost the same, however few of them count.
            wanted = (
                max(len(episodes), _LEAST_EPISODES) if isinstance(stepper.env, Copies) else left
            )
            yield min(left, stepper.num_envs, wanted)

    with suppress(_TooLongError):
        for played in player.rounds(policy, seed, observe, sizes=sizes()):
            episodes += played
        return summarize(episodes)
    return None
