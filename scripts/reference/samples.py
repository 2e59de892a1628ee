"""Sample runs, whose settings are resolved by the same function that `replayflow config` calls.

Only their spaces are needed, so no simulator is made. No fact about this machine enters.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from replayflow.pipeline.config import LIVES, Config
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.goals.applicability import GoalFacts
from replayflow.pipeline.envs.worlds.facts import AgentFacts
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import ARGUMENT, Facts, Supply
from replayflow.pipeline.spaces.spaces import Spaces

PRESETS = ("fast", "thrifty")


def box(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,), np.float32)


class Sample(NamedTuple):
    """A run that is described by its spaces, and by the few settings that it is given."""

    action: spaces.Space[Any]
    observation: spaces.Space[Any] = box(4)
    given: Mapping[str, Any] = {}
    goals: GoalFacts | None = None
    agents: AgentFacts | None = None
    supplies: tuple[Supply, ...] = ()

    def values(self, preset: str) -> dict[str, Any]:
        """Returns the value of each setting and of each of the agent's arguments, by dotted key.

        It leaves out what was given, and `learn.threads`, which depends on the machine.
        """
        given = {"env.id": "Sample-v0", "preset": preset, **self.given}
        config = Config.load(set=given)
        found = Spaces.of(self.observation, self.action, config.env)
        env = EnvFacts(spaces=found, goals=self.goals, agents=self.agents)
        resolved = resolve(config, Facts(env, self.supplies)).config
        left_out = {*given, "agent.kwargs", "learn.threads"}
        values = {key: resolved.get(key) for key in LIVES if key not in left_out}
        return values | {ARGUMENT + name: value for name, value in resolved.agent.kwargs.items()}

    def offline(self) -> "Sample":
        """Returns this run as one that learns from 100 recorded episodes, and collects nothing."""
        given = {"preload": "logs.npz", "collect.collectors": 0, "learner_steps": 10_000}
        return self._replace(given={**self.given, **given}, supplies=(Supply(10_000, 100),))


DQN = Sample(spaces.Discrete(2))
TD3 = Sample(box(1), given={"agent.kind": "td3"})
SAC = Sample(box(1))
AGENTS = {"dqn": DQN, "td3": TD3, "sac": SAC}
"""The plain sample of each agent. The introduction of the page's section describes them."""

_IMAGE = spaces.Box(0, 255, (4, 84, 84), np.uint8)
_GOAL = spaces.Dict(observation=box(4), achieved_goal=box(2), desired_goal=box(2))
_GAME = AgentFacts(
    names=["first", "second"],
    learners=["first", "second"],
    are_alike=True,
    takes_turns=True,
    rivalry="opponents",
    is_game=True,
    is_guess=False,
    episode_steps=20,
    are_timed=False,
)

VARIANTS = {
    "dqn": {
        "A run of 500,000 steps": DQN._replace(given={"steps": 500_000}),
        "A grid of 10 x 10 cells and 4 planes": DQN._replace(
            observation=spaces.MultiBinary((10, 10, 4))
        ),
        "Four stacked images of 84 x 84": DQN._replace(observation=_IMAGE),
        "Picking one of 12 members of a set": Sample(
            spaces.Discrete(12), spaces.Sequence(box(3)), {"env.picks": "obs"}
        ),
        "A goal environment": DQN._replace(observation=_GOAL, goals=GoalFacts()),
        "`agent.memory=64`": DQN._replace(given={"agent.memory": 64}),
        "A game of two players, with 20 moves each": DQN._replace(agents=_GAME),
        "Offline: 10,000 updates on 10,000 recorded steps": DQN.offline(),
    },
    "td3": {
        "Four stacked images of 84 x 84": TD3._replace(observation=_IMAGE),
        "A goal environment": TD3._replace(observation=_GOAL, goals=GoalFacts()),
        "Offline: 10,000 updates on 10,000 recorded steps": TD3.offline(),
    },
    "sac": {
        "An action of 2 elements": Sample(box(2)),
        "An action of 3 elements": Sample(box(3)),
        "An action of 8 elements": Sample(box(8)),
        "Four stacked images of 84 x 84": SAC._replace(observation=_IMAGE),
        "A goal environment": SAC._replace(observation=_GOAL, goals=GoalFacts()),
    },
}
"""For each agent, runs that differ from its plain sample in one way."""
