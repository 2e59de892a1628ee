"""The controllers of a trained policy and of random actions, and the one that a name stands for."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.envs.steps import Mask, Step
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.roles.evaluate.playing import Controller
from replayflow.pipeline.roles.evaluate.rules import Rule
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.usercode.policy_names import policy_kind

if TYPE_CHECKING:
    from replayflow.pipeline.model.exporting import ExportedPolicy
    from replayflow.pipeline.model.model import Model


class Greedy:
    """Takes the greedy actions of a model or of an export, and carries its recurrent state."""

    def __init__(self, policy: "Model | ExportedPolicy") -> None:
        self._policy = policy

    def begin(self, stepper: Stepper, seed: int) -> None:
        self._stepper, self._states = stepper, RecurrentStates(stepper.spaces.actions)

    def act(self, last: Step | None, playing: Mask) -> Any:
        if last is not None:
            self._states.follow(last)
        return self._policy.act(self._states.see(self._policy, self._stepper.obs))


class WithWeights(Greedy):
    """Takes the greedy actions of some weights, in a model that it shares with others."""

    def __init__(self, model: "Model", weights: bytes) -> None:
        super().__init__(model)
        self._model, self._weights = model, weights

    def begin(self, stepper: Stepper, seed: int) -> None:
        self._model.load_weights(self._weights)
        super().begin(stepper, seed)


class Random:
    """Takes uniformly random legal actions."""

    def begin(self, stepper: Stepper, seed: int) -> None:
        # With the seed alone, its draws would be those of the first instance's own generator.
        self._stepper, self._rng = stepper, np.random.default_rng([1, seed])

    def act(self, last: Step | None, playing: Mask) -> Any:
        return self._stepper.random_actions(self._rng)


class NamedPolicy(NamedTuple):
    """A policy as the user has named it, with all that any process needs to play it."""

    name: str
    record: Record | None = None
    """The record of the run that it names, if it names one."""
    weights: bytes = b""

    @classmethod
    def find(cls, name: str, store: Store | None) -> Self:
        """Looks `name` up. Only `RUN`, `RUN@last` or `RUN@50000` needs `store`, and loads torch."""
        if policy_kind(name) != "run":
            return cls(name)
        from replayflow.pipeline.roles.evaluate.weights import policy_record, stored_weights

        assert store is not None
        run_name, at, which = name.partition("@")
        run = Run.open(store, run_name)
        return cls(name, policy_record(run), stored_weights(run, which if at else "best").data)

    def controller(self, spaces: Spaces, watchdog: Watchdog = nullcontext) -> Controller:
        """Returns its controller. It refuses a run or an export that is for other `spaces`."""
        if policy_kind(self.name) == "random":
            return Random()
        is_rule = policy_kind(self.name) == "rule"
        return Rule(self.name, watchdog) if is_rule else Greedy(self.load(spaces))

    def load(self, spaces: Spaces) -> "Model | ExportedPolicy":
        """Loads the run's model or the export that it names, which must be for `spaces`."""
        if self.record is not None:
            from replayflow.pipeline.roles.evaluate.weights import model_with

            self.record.spaces.require(spaces, f"the run {self.record.name!r}")
            return model_with(self.record, self.weights)
        from replayflow.pipeline.model.exporting import ExportedPolicy

        return ExportedPolicy(Path(self.name).expanduser(), spaces)
