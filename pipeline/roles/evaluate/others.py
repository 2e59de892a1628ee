"""Has a named policy play the agents that do not learn: `env.others`, or `eval.opponent`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from replayflow.pipeline.envs.infos import snapshot
from replayflow.pipeline.envs.worlds.lineup import Lineup, flat_observation
from replayflow.pipeline.envs.worlds.others import Others, OthersFactory, RandomOthers
from replayflow.pipeline.envs.worlds.world import Agent, TimeStep
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.recurrent_state import State, after_action, recall
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
from replayflow.pipeline.roles.users_policy import UsersPolicy
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.usercode.policy_names import policy_kind

Trained = tuple[Any, Spaces]
"""A model or an export, with the spaces that it takes."""


def find_others(name: str | None, store: Store | None) -> OthersFactory:
    """Looks the policy `name` up. Only a run's name needs `store`. The result can be pickled."""
    if name is None or policy_kind(name) == "random":
        return RandomOthers
    return partial(_others_of, NamedPolicy.find(name, store))


def find_opponent(record: Record, store: Store | None) -> OthersFactory:
    """Looks up who plays the other agents in the evaluations of `record`."""
    return find_others(record.for_evaluation().config.env.others, store)


class RuleOthers:
    """Asks the user's own function or class."""

    def __init__(self, reference: str, lineup: Lineup) -> None:
        self._policy, self._lineup = UsersPolicy(reference), lineup

    def begin(self, instance: int, rng: np.random.Generator) -> None:
        self._policy.begin([(instance, agent) for agent in self._lineup.agents])

    def act(self, instance: int, shown: TimeStep) -> Any:
        actions = self._lineup.spaces_of(shown).actions
        inputs = shown.obs, snapshot(shown.info)
        named = self._policy.act([(instance, shown.agent)], [inputs], actions)
        return actions.first_of(actions.nest(named))


class TrainedOthers:
    """Takes the greedy actions of trained policies. Each agent has its own recurrent state."""

    def __init__(self, choose: Callable[[TimeStep], Trained]) -> None:
        """`choose` is asked at each agent's first turn, for the policy of its whole episode."""
        self._choose = choose
        self._playing: dict[int, dict[Agent, tuple[Trained, State | None]]] = {}

    def begin(self, instance: int, rng: np.random.Generator) -> None:
        self._playing[instance] = {}

    def act(self, instance: int, shown: TimeStep) -> Any:
        playing = self._playing[instance]
        (policy, spaces), state = playing.get(shown.agent) or (self._choose(shown), None)
        inputs, state = recall(policy, flat_observation(spaces, shown), state)
        batch, actions = policy.act(inputs), spaces.actions
        state = None if state is None else after_action(state, actions, actions.flatten(batch))
        playing[shown.agent] = (policy, spaces), state
        return actions.first_of(batch)


def _others_of(policy: NamedPolicy, lineup: Lineup) -> Others:
    if policy_kind(policy.name) == "rule":
        return RuleOthers(policy.name, lineup)
    loaded: dict[Agent, Trained] = {}

    def load(shown: TimeStep) -> Trained:
        if shown.agent not in loaded:
            run = policy.record
            spaces = lineup.spaces_under(run.config.env, shown) if run else lineup.spaces_of(shown)
            try:
                loaded[shown.agent] = policy.load(spaces), spaces
            except InputError as error:
                raise InputError(f"{policy.name} cannot play {shown.agent}. {error}") from None
        return loaded[shown.agent]

    return TrainedOthers(load)
