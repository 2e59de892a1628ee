"""A run's trained policy, for the user's own loop."""

from collections.abc import Sized
from typing import Any

import numpy as np

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.recurrent_state import State, after_action, recall
from replayflow.pipeline.roles.evaluate.weights import (
    Which,
    model_with,
    policy_record,
    stored_weights,
)
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.spaces.arrays import checked_array
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class Policy:
    """The greedy policy of a run, as `load_policy` returns it.

    It needs no connection once it is loaded, and it can be pickled.
    """

    def __init__(self, record: Record, weights: bytes) -> None:
        self._record, self._model = record, model_with(record, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the settings and the weights, from which the policy is built anew."""
        return Policy, (self._record, self._model.dump_weights())

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Returns the action for one observation, or the actions for a batch.

        A policy with memory refuses this call, and needs `step`.

        Args:
            obs: An observation as the environment gives it, or a batch of them.
            action_mask: The mask, for an environment that gives it outside the observation, as in
                `info["action_mask"]` or `action_masks()`. A batch needs one for each observation.
        """
        if self._model.state_width:
            raise InputError(
                "act: this policy has memory, so call `action, state = policy.step(obs, state)`, "
                "with a state of None at an episode's start."
            )
        return self._answer("act", obs, None, action_mask)[0]

    def step(self, obs: Any, state: Any = None, action_mask: Any = None) -> tuple[Any, Any]:
        """Returns the action, as `act` does, and the recurrent state to pass in at the next step.

        Args:
            obs: As for `act`.
            state: The state from the last call, or None at an episode's start. It stays None for a
                policy without memory. In a batch, a row of zeros starts that instance anew.
            action_mask: As for `act`.
        """
        return self._answer("step", obs, state, action_mask)

    def _answer(self, call: str, obs: Any, state: Any, action_mask: Any) -> tuple[Any, Any]:
        model, actions = self._model, self._model.spaces.actions
        parts, count = self._read(call, obs, action_mask)
        inputs, state = recall(model, parts, self._read_state(state, count))
        batch = model.act(inputs)
        state = None if state is None else after_action(state, actions, actions.flatten(batch))
        if count is not None:
            return batch, state
        return actions.first_of(batch), None if state is None else state[0]

    def _read(self, call: str, obs: Any, action_mask: Any) -> tuple[Observations, int | None]:
        """Returns `obs` as a checked batch, and its size, which is None for one observation."""
        spaces = self._model.spaces
        given = {part.name: part.find(obs, call) for part in spaces.inputs}
        count = spaces.seen[0].batch_size(given[spaces.seen[0].name])
        if spaces.sets:
            spaces = self._with_room(given, count)
        if spaces.mask == INFO_MASK:
            if action_mask is None:
                raise InputError(
                    f"{call}: this environment masks actions, so pass action_mask=, from "
                    "info['action_mask'], action_masks() or wherever the environment gives it."
                )
            given[INFO_MASK] = action_mask
        elif action_mask is not None:
            raise InputError(f"{call}: this run's environment gives no info['action_mask'].")
        mask = spaces.mask if spaces.mask == INFO_MASK or spaces.actions.picks else None
        parts = {
            p.name: p.batch(given[p.name], count, call) for p in spaces.inputs if p.name != mask
        }
        parts = parts if count is not None else {name: one[None] for name, one in parts.items()}
        if mask in given:
            each, what = [given[mask]] if count is None else given[mask], f"{call}: action_mask"
            if count is not None and len(each) != count:
                raise InputError(f"{what} has {len(each)} masks; expected {count}.")
            parts[mask] = np.array(
                [spaces.read_mask(x, parts, i, what) for i, x in enumerate(each)]
            )
        return parts, count

    def _with_room(self, given: dict[str, Any], count: int | None) -> Spaces:
        """The spaces with slots enough for the `given` sets, if the networks take any number."""
        spaces, agent = self._model.spaces, self._record.config.agent
        sets = [given[part.name] for part in spaces.sets]
        sets = (
            sets if count is None else [one for each in sets if np.iterable(each) for one in each]
        )
        largest = max((len(one) for one in sets if isinstance(one, Sized)), default=0)
        takes_any = agent.is_built_in and not agent.network
        return (
            spaces.with_set_size(largest)
            if takes_any and largest > spaces.sets[0].slots
            else spaces
        )

    def _read_state(self, state: Any, count: int | None) -> State | None:
        if state is None or not self._model.state_width:
            return None
        shape = (self._model.state_width,)
        return checked_array(state, shape, "float32", "step: state", count).reshape(-1, *shape)


def load_policy(
    run: str, checkpoint: Which = "best", *, url: str | None = None, home: Folder | None = None
) -> Policy:
    """Loads the greedy policy of a run, for use in your own loop.

    Args:
        run: The run's name.
        checkpoint: `"best"`, `"last"`, or a number of steps for the nearest snapshot.
        url: The Redis server, as for `Trainer`.
        home: The home folder, as for `Trainer`.
    """
    with Workspace(url, home) as workspace:
        found = Run.open(workspace.store, run)
        return Policy(policy_record(found), stored_weights(found, checkpoint).data)
