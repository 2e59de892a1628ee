"""An agent with its preprocessing: numpy arrays in and out, and its state as bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.agents.agent import Agent, Observation, Transitions
from replayflow.pipeline.agents.networks.encoders import feature_columns
from replayflow.pipeline.agents.networks.layers import mlps_in
from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.building import build_agent
from replayflow.pipeline.model.learning_rate import LearningRate
from replayflow.pipeline.model.migrations import upgraded_weights
from replayflow.pipeline.model.normalization.preprocessing import Preprocessor
from replayflow.pipeline.model.normalization.rewards import Rewards, RewardUnit, RunningRewardUnit
from replayflow.pipeline.model.normalization.standardization import InputChange
from replayflow.pipeline.spaces.masks import allowed_indices, allows_an_action
from replayflow.pipeline.spaces.spaces import Observations, Spaces

Rows = Mapping[str, NDArray[Any]]

_NEXT = "next_"


@contextmanager
def in_float32() -> Iterator[None]:
    """A simulator may have given torch another default."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)


class Model(nn.Module):
    """An agent with its normalization. Every process builds the same one from the run's seed."""

    backend = "torch"
    reward_fields: tuple[str, ...] = ("reward", "discount")
    """The fields of a row from which the unit of reward is worked out."""

    @in_float32()
    def __init__(self, config: Config, spaces: Spaces, device: str = "cpu") -> None:
        super().__init__()
        self.spaces, self._device = spaces, torch.device(device)
        self._batch_size = config.learn.batch_size
        self.preprocess = Preprocessor(spaces, config)
        self._is_users = not config.agent.is_built_in
        has_default_encoder = not self._is_users and config.agent.network is None
        self._feature_columns = (
            feature_columns(spaces.seen, config.agent.filters) if has_default_encoder else {}
        )
        is_running = config.agent.unit_free and not self._is_users
        self.reward_unit = (
            RunningRewardUnit(spaces.actions.discrete)
            if is_running
            else RewardUnit(not self._is_users)
        )
        example = {k: torch.from_numpy(v) for k, v in example_inputs(spaces, 2).items()}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(config.seed, Stream.NETWORK))
            self.agent = self._build_agent(config, self.preprocess(example))
        self.preprocess.move_to(self._device)
        for module in self.children():
            if module not in (self.preprocess, self.reward_unit):
                module.to(self._device)
        self.eval()
        self._learning_rate = LearningRate(config.learn, self.agent)
        self._learning = 0.0
        """The sum of the rates of this process's updates."""
        self._observations_fitted_at = self._rewards_fitted_at = 0.0

    def forward(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The greedy policy, from raw observations to the parts of the environment's actions."""
        return self._exported(self.agent(self.preprocess(obs)))

    def act(self, obs: Observations, exploration: NDArray[np.float32] | None = None) -> Any:
        """Actions for the environment: greedy, unless each instance's `exploration` is given."""
        chosen = self._choose(obs, exploration)
        self._check_actions(chosen, obs)
        return self.spaces.actions.to_env(chosen)

    def priorities(self, rows: Rows) -> NDArray[np.float32]:
        """A batch at a time, which bounds the memory that a block of images takes."""
        if self.training:
            self.eval()
        parts = [self._priorities(batch) for batch in _batches(rows, self._batch_size)]
        return self._in_env_units(np.concatenate(parts))

    @torch.no_grad()
    def values(self, obs: Observations) -> NDArray[np.float32] | None:
        """The discounted returns that a built-in agent expects of its greedy actions."""
        if self._is_users:
            return None
        values = self.agent.greedy_value(self._seen(obs))  # type: ignore[operator]
        return np.asarray(self.reward_unit.in_env_units(values.numpy()))

    def learn(
        self,
        stack: Rows,
        weights: NDArray[np.float32],
        clock: int = 0,
        imitation: NDArray[np.float32] | None = None,
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        """One update for each batch of a stack, whose arrays are (batches, rows, ...).

        `clock` is the run's count of steps, for the schedules. `imitation` has, for each row of a
        batch, how firmly a built-in agent is held to its action. Returns the new priorities in the
        stack's shape, and the mean of each number that the agent reports.
        """
        rows = {name: values.reshape(-1, *values.shape[2:]) for name, values in stack.items()}
        self._learning += len(weights) * self._learning_rate.set(clock)
        holds = [] if imitation is None or self._is_users else [weights * imitation]
        trusted = weights * self._trust(rows).reshape(weights.shape)
        priorities, metrics = self._learn(rows, np.stack([trusted, *holds], axis=1))
        priorities = self._in_env_units(priorities)
        if not self._is_users:
            q_mean = self.reward_unit.in_env_units(metrics["q_mean"])
            metrics = {**metrics, "q_mean": q_mean, "td_abs": float(priorities.mean())}
        return priorities, metrics

    @property
    def observation_fields(self) -> list[str]:
        """The fields of a row from which the observations' statistics are worked out."""
        return list(self.preprocess.standardized)

    def fit_observations(self, sample: Rows, spans: Rows) -> None:
        """Standardizes by the statistics of `sample`, and adjusts the networks to the change.

        `spans` has the range of each element, over more rows than the sample's.
        """
        learning = self._learning - self._observations_fitted_at
        self._observations_fitted_at = self._learning
        for name, step in self.preprocess.standardized.items():
            columns = self._feature_columns.get(name)
            if columns is not None:
                self._adjust_inputs(columns, step.relax(learning))
            change = step.fit(sample[name], spans[name], learning, gradually=columns is None)
            if columns is not None and change is not None:
                self._adjust_inputs(columns, change)

    def fit_rewards(self, tables: Sequence[Rows]) -> bool:
        """Takes the unit of reward from all the rows of each table, and adjusts the values to it.

        Returns whether the values have changed their meaning, so that priorities are out of date.
        """
        learning, self._rewards_fitted_at = self._learning - self._rewards_fitted_at, self._learning
        factor = self.reward_unit.fit([self._rewards_of(rows) for rows in tables], learning)
        if factor not in (None, 1):
            self.agent.rescale_values(factor)  # type: ignore[operator]
        return factor is None

    def dump_weights(self) -> bytes:
        """All that acting and giving priorities need."""
        return _dump(self.state_dict())

    def load_weights(self, weights: bytes) -> None:
        try:
            self.load_state_dict(upgraded_weights(safetensors.torch.load(weights)))
        except RuntimeError as error:
            problem = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"The stored weights do not fit the agent: {problem}") from None

    def dump_training(self) -> bytes:
        """What learning needs beyond the weights."""
        saved = self.agent.save()
        # An overflow in Adam's squares stops a weight for good, and leaves it finite.
        if not self._is_users and any(v.isinf().any() for v in saved.values()):
            raise diverged("a gradient's square")
        return _dump(saved)

    def load_training(self, training: bytes) -> None:
        self.agent.load(safetensors.torch.load(training))

    def _build_agent(self, config: Config, example: Observation) -> Agent:
        return build_agent(config, self.spaces, example)

    @torch.no_grad()
    def _adjust_inputs(self, columns: slice, change: InputChange) -> None:
        gain, shift = map(self._on_device, change)
        for weight, bias in self._input_layers():
            bias += weight[:, columns] @ shift
            weight[:, columns] *= gain

    def _input_layers(self) -> list[tuple[Tensor, Tensor]]:
        """The weight and bias of each layer whose input begins with the encoder's features."""
        return [(network.first.weight, network.first.bias) for network in mlps_in(self.agent)]

    def _trust(self, rows: Rows) -> NDArray[np.float32]:
        """A factor for each row's loss, which is below 1 for an outlying reward."""
        return self.reward_unit.trust(self.reward_unit.normalized(*self._rewards_of(rows)))

    def _rewards_of(self, rows: Rows) -> Rewards:
        return Rewards(rows["reward"], rows["discount"])

    def _exported(self, vectors: Tensor) -> dict[str, Tensor]:
        actions = self.spaces.actions
        named = actions.scale(vectors, torch)
        return {p.name: named[p.name].to(getattr(torch, p.export_dtype)) for p in actions.parts}

    @torch.no_grad()
    def _choose(self, obs: Observations, exploration: NDArray[np.float32] | None) -> NDArray[Any]:
        seen = self._seen(obs)
        if exploration is None:
            return np.asarray(self.agent(seen).numpy())
        return self.agent.act(seen, torch.from_numpy(exploration)).numpy()

    @torch.no_grad()
    def _priorities(self, rows: Rows) -> NDArray[np.float32]:
        priorities = self.agent.priorities(self._transitions(self._tensors(rows)))
        return _one_each(priorities, len(rows["reward"])).cpu().numpy()

    @torch.enable_grad()  # A simulator may have turned gradients off.
    def _learn(
        self, rows: Rows, weights: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        """`weights` is (batches, 1, rows), or with the imitation's weights (batches, 2, rows).

        Nothing is read back from the device before the last update is under way.
        """
        if not self.training:
            self.train()
        size, priorities, reports = weights.shape[-1], [], []
        tensors, on_device = self._tensors(rows), self._on_device(weights)
        for batch, own_weights in zip(_batches(tensors, size), on_device, strict=True):
            match self.agent.learn(self._transitions(batch), *own_weights):
                case (given, Mapping() as metrics):
                    priorities.append(_one_each(given, size))
                    reports.append(numbers(metrics, self._device))
                case _:
                    raise InputError(
                        "The agent's learn must return the priorities and a dict of metrics."
                    )
        means = {name: fmean(torch.stack(some).tolist()) for name, some in by_name(reports).items()}
        return torch.stack(priorities).cpu().numpy(), means

    def _seen(self, obs: Observations) -> Observation:
        return self.preprocess.on_device(self._ready(obs))

    def _check_actions(self, chosen: NDArray[Any], obs: Observations) -> None:
        actions = self.spaces.actions
        shape = (len(obs[self.spaces.inputs[0].name]), *actions.vector_shape)
        if chosen.shape != shape:
            raise InputError(f"The agent gave actions of shape {chosen.shape}; expected {shape}.")
        if actions.continuous_size and not np.isfinite(chosen).all():
            raise diverged("an action")
        if self._is_users and actions.choices:
            picks = actions.indices(chosen)
            wrong = (picks < actions.firsts) | (picks - actions.firsts >= actions.choices)
            if not wrong.any() and (legal := self.spaces.legal(obs, np)) is not None:
                wrong = ~allowed_indices(actions, legal, chosen)[allows_an_action(actions, legal)]
            if wrong.any():
                raise InputError("The agent chose a forbidden action. Use obs.best_action(values).")

    def _in_env_units(self, priorities: NDArray[np.float32]) -> NDArray[np.float32]:
        scaled = priorities * np.float32(self.reward_unit.size.item())
        if not np.isfinite(scaled).all():
            raise diverged("a priority")
        return scaled

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return to_tensor(values).to(self._device)

    def _ready(self, rows: Rows, prefix: str = "") -> dict[str, Tensor]:
        """The observations of `rows` on the device, after the first stage of preprocessing."""
        raw = {part.name: torch.from_numpy(rows[prefix + part.name]) for part in self.spaces.inputs}
        return {prefix + k: v.to(self._device) for k, v in self.preprocess.on_cpu(raw).items()}

    def _tensors(self, rows: Rows) -> dict[str, Tensor]:
        arrays = {
            "action": self.spaces.actions.to_agent(rows),
            "reward": self.reward_unit.normalized(rows["reward"], rows["discount"]),
            "discount": rows["discount"],
        }
        tensors = {name: self._on_device(values) for name, values in arrays.items()}
        return tensors | self._ready(rows) | self._ready(rows, _NEXT)

    def _transitions(self, tensors: Mapping[str, Tensor]) -> Transitions:
        following = {k.removeprefix(_NEXT): v for k, v in tensors.items() if k.startswith(_NEXT)}
        return Transitions(
            self.preprocess.on_device(tensors),
            tensors["action"],
            tensors["reward"],
            self.preprocess.on_device(following),
            tensors["discount"],
        )


def example_inputs(spaces: Spaces, count: int) -> Observations:
    """`count` valid observations, the same on every call."""
    rng, inputs = np.random.default_rng(0), {}
    for part in spaces.inputs:
        shape = (count, *part.shape)
        if part.kind == "discrete":
            values = np.broadcast_to(np.reshape(part.starts, part.shape), shape)
        elif part.kind == "binary" or part in spaces.mask_parts:
            values = np.ones(shape)
        else:
            values = rng.random(shape) * (255 if part.is_image else 1)
        inputs[part.name] = values.astype(part.dtype)
    return inputs


def to_tensor(values: NDArray[Any]) -> Tensor:
    # Apple's GPUs have no float64, and no network here uses it.
    return torch.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)


def by_name(reports: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each metric's values, from the updates that gave it."""
    gathered: dict[str, list[Any]] = {}
    for report in reports:
        for name, value in report.items():
            gathered.setdefault(name, []).append(value)
    return gathered


def numbers(metrics: Mapping[Any, Any], device: torch.device) -> dict[str, Tensor]:
    """Copies of the metrics that are one number each."""
    tensors = {
        str(name): torch.as_tensor(value).detach().to(device, torch.float32, copy=True)
        for name, value in metrics.items()
        if isinstance(value, Tensor | Real)
        or (isinstance(value, np.ndarray) and value.dtype.kind in "fiu")
    }
    return {name: value.reshape(()) for name, value in tensors.items() if value.numel() == 1}


def _batches(rows: Mapping[str, Any], size: int) -> Iterator[dict[str, Any]]:
    for first in range(0, len(rows["reward"]), size):
        yield {name: values[first : first + size] for name, values in rows.items()}


def _one_each(priorities: Tensor, count: int) -> Tensor:
    """A copy, since an agent may fill the same tensor in its next update."""
    values = torch.as_tensor(priorities).detach().to(torch.float32, copy=True)
    if values.shape != (count,):
        got = tuple(values.shape)
        raise InputError(f"The agent gave priorities of shape {got}; expected ({count},).")
    return values


def _dump(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    own = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in tensors.items()}
    for name, values in own.items():
        if values.is_floating_point() and np.isnan(values.float().numpy()).any():
            raise diverged(name)
    return safetensors.torch.save(own)
