"""The recurrent state of an agent with memory, and how it is carried from step to step.

A state is an LSTM's output, its cell, and then the code of the last action, as (instances, width).
It is all zeros at an episode's start. Nothing here needs torch.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Seat, Step, Turns
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.spaces import Observations

STATE, NEXT_STATE = "state", "next_state"
"""The state's name in a row and among an export's inputs, and among an export's outputs."""
State = NDArray[np.float32]


def code_width(actions: Actions) -> int:
    """The width of an action's code, as `action_codes` gives it."""
    return actions.continuous_size + sum(actions.choices)


def state_width(memory: int, actions: Actions) -> int:
    """The width of a state, given `agent.memory`."""
    return 2 * memory + code_width(actions)


def action_codes(actions: Actions, vectors: Any, xp: ModuleType) -> Any:
    """An agent's `vectors` with their action indices made one-hot. `xp` is numpy or torch."""
    vectors = vectors[:, None] if vectors.ndim == 1 else vectors
    continuous, indices = (
        vectors[:, : actions.continuous_size],
        vectors[:, actions.continuous_size :],
    )
    if not actions.choices:
        return continuous
    chosen = (indices[:, :, None] == xp.arange(sum(actions.choices))).sum(1) * 1.0
    return xp.concatenate([continuous, chosen], 1) if actions.continuous_size else chosen


def after_action(state: State, actions: Actions, action: Mapping[str, Any]) -> State:
    """`state` with the code of the `action` that the environment was given."""
    codes = action_codes(actions, actions.to_agent(action), np)
    return np.concatenate([state[:, : -codes.shape[1]], codes], axis=1, dtype=np.float32)


def recall(
    policy: Any, obs: Observations, state: State | None
) -> tuple[Observations, State | None]:
    """Returns what `policy.act` takes, and the state that has seen `obs`.

    For a policy without memory, those are `obs` and None.
    """
    if not hasattr(policy, "recall"):
        return obs, None
    recalled: tuple[Observations, State | None] = policy.recall(obs, state)
    return recalled


class RecurrentStates:
    """Carries the states of some instances along their episodes: `see`, then act, then `follow`."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._before: State | None = None
        self._seen: State | None = None
        self._agents: dict[Seat, tuple[State, State]] = {}
        """In worlds, each agent's state before its latest turn, and after it."""

    def see(self, policy: Any, obs: Observations) -> Observations:
        """Shows the policy's memory `obs`, and returns what `policy.act` takes."""
        obs, self._seen = recall(policy, obs, self._before)
        return obs

    def forget(self) -> None:
        """Clears the states, for when every instance begins a new episode."""
        self._before, self._agents = None, {}

    def follow(self, step: Step) -> None:
        """Writes into `step` the state that it began in, and moves on by the action it took."""
        if self._seen is not None:
            step.state = self._before
            self._before = after_action(self._seen, self._actions, step.action)
            if step.turns is not None:
                self._before = self._hand_over(step, step.turns, self._before)
            self._before[step.terminated | step.truncated | ~step.valid] = 0

    def _hand_over(self, step: Step, turns: Turns, after: State) -> State:
        """Keeps the states of the agents that have acted, and returns those of the next to act."""
        zeros, agents = np.zeros_like(after), self._agents
        before = zeros if step.state is None else step.state
        agents |= zip(turns.acted, zip(before, after, strict=True), strict=True)
        if (closed := turns.closed) is not None and closed.seats:
            closed.state = np.array([agents[seat][0] for seat in closed.seats])
        for seat in [seat for seat in agents if seat[0] in step.episodes]:
            del agents[seat]
        return np.array([agents[s][1] if s in agents else zeros[0] for s in turns.following])
