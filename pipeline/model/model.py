"""A run's agent as its roles use it: numpy arrays in and out, and its state as bytes.

A `Model` is composed of four things:

- `Networks` are the torch modules, and so all that is stored as weights.
- The `Normalizer` fits the scales of observations and rewards to the replay.
- A `Batcher` makes transitions of rows. It is flat, or with `agent.memory` unrolled.
- A `Backend` does the arithmetic. It is torch, or fused.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import Agent, Learning
from replayflow.pipeline.config import Config, Schedule, Source
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.batchers import Batcher, FlatBatcher, Floats, sliced, slices
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.normalizer import Normalizer
from replayflow.pipeline.model.recurrent_state import State
from replayflow.pipeline.model.torch_backend import Backend, TorchBackend, dump_tensors
from replayflow.pipeline.model.unrolled import UnrolledBatcher
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.masks import allowed_indices, allows_an_action
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class Model:
    """An agent that acts, gives priorities and learns in the environment's own terms and units."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        device: str = "cpu",
        backend: type[Backend] = TorchBackend,
    ) -> None:
        self.spaces, self._batch_size = spaces, config.learn.batch_size
        with _in_float32():
            self.networks = networks = Networks(config, spaces, example_inputs(spaces, 2), device)
            self._normalizer = Normalizer(networks)
            self._batcher = _batcher_for(config, networks)
            self._backend = backend(config, networks, self._batcher)
        self._learning_rate = _LearningRate(config, networks.agent)

    @property
    def agent(self) -> Agent:
        """The algorithm's torch module."""
        return self.networks.agent

    @property
    def backend(self) -> str:
        """The name of its backend, `torch` or `fused`."""
        return self._backend.name

    @property
    def learns_in_background(self) -> bool:
        """Whether the caller of `start_learning` can do other work during the updates."""
        return self._backend.learns_in_background

    def busy_until(self) -> float:
        """The `time.perf_counter` at which background work ended, or infinity while it goes on."""
        return self._backend.busy_until()

    @property
    def state_width(self) -> int:
        """The width of its recurrent state, which is 0 without memory."""
        return 0 if self.networks.memory is None else self.networks.memory.state_width

    @property
    def observation_fields(self) -> list[str]:
        """The fields of a row that `fit_observations` reads."""
        return [*self.networks.preprocess.standardized, *self._batcher.sample_fields]

    @property
    def reward_fields(self) -> tuple[str, ...]:
        """The fields of a row that `fit_rewards` reads."""
        return self._batcher.reward_fields

    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State | None]:
        """Returns what `act` takes, and the recurrent state that has seen `obs`.

        A `state` of None begins every episode. Without memory, `obs` and None are returned.
        """
        return self._batcher.recall(obs, state)

    def act(self, obs: Observations, exploration: Floats | None = None) -> Any:
        """Returns the environment's actions: greedy, unless each instance has an `exploration`."""
        vectors = self._backend.act(obs, exploration)
        self._check_actions(vectors, obs)
        return self.spaces.actions.to_env(vectors)

    def priorities(self, rows: Arrays) -> Floats:
        """Returns the priority of each row.

        It takes a batch at a time, which bounds the memory that a block of images needs.
        """
        size = self._batch_size
        batches = (sliced(rows, own) for own in slices(len(rows["reward"]), size))
        parts = [self._backend.priorities(self._batcher.batches(one, size)) for one in batches]
        return self._in_env_units(np.concatenate(parts))

    @torch.no_grad()
    def values(self, obs: Observations) -> Floats | None:
        """Returns the discounted returns that the agent expects of its greedy actions.

        It is None for the user's own agent, and with memory, since an observation then has no value
        apart from what came before it.
        """
        if (agent := self.networks.built_in_agent) is None or self.state_width:
            return None
        values = agent.greedy_value(self._batcher.observation(obs))
        return np.asarray(self.networks.reward_unit.in_env_units(values.numpy()))

    @torch.no_grad()
    def recorded_and_greedy(self, rows: Arrays) -> tuple[Floats, Floats]:
        """Returns the recorded action of each transition in `rows`, and the greedy one.

        Both are the agent's vectors, as (transitions, elements).
        """
        (batch,) = self._batcher.batches(rows, len(rows["reward"])).transitions()
        both = torch.stack([batch.action.float(), self.agent(batch.obs).float()])
        recorded, greedy = both.reshape(2, len(batch.action), -1).cpu().numpy()
        return recorded, greedy

    def restart_actor_optimizer(self) -> None:
        """Has a built-in actor's optimizer forget its gradients, before they get much smaller."""
        if isinstance(optimizer := getattr(self.agent, "actor_optimizer", None), Adam):
            optimizer.restart()

    def start_learning(
        self, stack: Arrays, weights: Floats, clock: int = 0, imitation: Floats | None = None
    ) -> Learning:
        """Begins one update from each batch of a stack, whose arrays are (batches, rows, ...).

        `weights` are the importance weights, and `clock` is the run's count of steps, for the
        learning rate's schedule. `imitation` has the weight of a built-in agent's imitation loss
        for each row of a batch. The new priorities are (batches, rows).

        The model must not be used again until the function that this returns has been called.
        """
        (count, size), is_built_in = weights.shape, self.networks.built_in_agent is not None
        rows = {name: values.reshape(-1, *values.shape[2:]) for name, values in stack.items()}
        batches = self._batcher.batches(rows, size)
        terms = [weights * batches.outlier_weights().reshape(count, size)]
        if imitation is not None and is_built_in:
            terms.append(weights * imitation)
        self._normalizer.count_updates(count, self._learning_rate.set(clock))
        learning = self._backend.start_learning(batches, np.stack(terms, axis=1))

        def finish() -> tuple[Floats, dict[str, float]]:
            priorities, metrics = learning()
            priorities = self._in_env_units(priorities)
            if is_built_in:
                metrics["q_mean"] = self.networks.reward_unit.in_env_units(metrics["q_mean"])
                metrics["td_abs"] = float(priorities.mean())
            return priorities, metrics

        return finish

    def learn(
        self, stack: Arrays, weights: Floats, clock: int = 0, imitation: Floats | None = None
    ) -> tuple[Floats, dict[str, float]]:
        """Makes the updates that `start_learning` would, and waits for them."""
        return self.start_learning(stack, weights, clock, imitation)()

    def fit_observations(self, sample: Arrays, spans: Arrays) -> None:
        """Standardizes observations by the statistics of a `sample` of rows.

        `spans` has the range of each element, over more rows than the sample's.
        """
        self._normalizer.fit_observations(*self._batcher.single_steps(sample, spans))

    def fit_rewards(self, tables: Sequence[Arrays]) -> bool:
        """Takes the unit of reward from all the rows of each table.

        Returns whether the values have changed their meaning, so that priorities are out of date.
        """
        return self._normalizer.fit_rewards(list(map(self._batcher.rewards, tables)))

    def dump_weights(self) -> bytes:
        """Returns all that acting and giving priorities need, as a safetensors file."""
        return self._backend.dump_weights()

    def load_weights(self, weights: bytes) -> None:
        """Undoes `dump_weights`, and refuses weights of other shapes."""
        self._backend.load_weights(weights)

    def dump_training(self) -> bytes:
        """Returns what learning needs beyond the weights, such as the optimizers' state."""
        saved = self.agent.save()
        # An overflow in Adam's squares would stop a weight for good, and yet leave it finite.
        is_built_in = self.networks.built_in_agent is not None
        if is_built_in and any(values.isinf().any() for values in saved.values()):
            raise diverged("a gradient's square")
        return dump_tensors(saved)

    def load_training(self, training: bytes) -> None:
        """Undoes `dump_training`."""
        self.agent.load(safetensors.torch.load(training))

    def _check_actions(self, vectors: NDArray[Any], obs: Observations) -> None:
        """Refuses vectors of the wrong shape, a NaN, or a forbidden choice of the user's agent."""
        actions = self.spaces.actions
        shape = (len(obs[self.spaces.inputs[0].name]), *actions.vector_shape)
        if vectors.shape != shape:
            raise InputError(f"The agent gave actions of shape {vectors.shape}; expected {shape}.")
        if actions.continuous_size and not np.isfinite(vectors).all():
            raise diverged("an action")
        if actions.choices and self.networks.built_in_agent is None:
            indices = actions.indices(vectors)
            wrong = (indices < actions.offsets) | (indices - actions.offsets >= actions.choices)
            if not wrong.any() and (legal := self.spaces.legal(obs, np)) is not None:
                wrong = ~allowed_indices(actions, legal, vectors)[allows_an_action(actions, legal)]
            if wrong.any():
                raise InputError("The agent chose a forbidden action. Use obs.best_action(values).")

    def _in_env_units(self, priorities: Floats) -> Floats:
        scaled = priorities * np.float32(self.networks.reward_unit.size.item())
        if not np.isfinite(scaled).all():
            raise diverged("a priority")
        return scaled


class _LearningRate:
    """Holds an agent's optimizers to the schedule in `learn.lr`, if that is one.

    An agent is built with the schedule's largest rate. An optimizer that took a tenth of that keeps
    a tenth throughout. Nothing is stored, since the rate follows from the run's count of steps.
    """

    def __init__(self, config: Config, agent: Agent) -> None:
        self._settings, self._limit = config.learn, Source.of(config).limit(config)
        is_scheduled = isinstance(config.learn.lr, Schedule)
        self._optimizers = list(agent._optimizers().values()) if is_scheduled else []
        self._built_with = [[group["lr"] for group in o.param_groups] for o in self._optimizers]
        if is_scheduled and not self._optimizers:
            raise InputError(
                "learn.lr is a schedule, but the agent has no optimizer among its attributes."
            )

    def set(self, steps: int) -> float:
        """Gives the optimizers the rate for this count of steps, and returns it."""
        if not isinstance(self._settings.lr, Schedule):
            return self._settings.lr
        lr = self._settings.lr.at(steps, self._limit)
        share = lr / self._settings.largest_lr
        for optimizer, rates in zip(self._optimizers, self._built_with, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * share
        return lr


def example_inputs(spaces: Spaces, count: int) -> Observations:
    """A batch of `count` valid observations, which is the same on every call."""
    rng = np.random.default_rng(0)
    return {
        part.name: np.ones((count, *part.shape), part.dtype)
        if part in spaces.mask_parts
        else part.example(count, rng)
        for part in spaces.inputs
    }


def _batcher_for(config: Config, networks: Networks) -> Batcher:
    if networks.memory is None:
        return FlatBatcher(networks)
    return UnrolledBatcher(networks, networks.memory, config.agent.gamma, config.agent.n_step)


@contextmanager
def _in_float32() -> Iterator[None]:
    """Makes float32 torch's default dtype for a while, since a simulator may have set another."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)
