"""An agent with its preprocessing: numpy arrays in and out, and its state as bytes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pipeline.agents.agent import Transitions
from pipeline.agents.building import BUILT_IN, build_agent
from pipeline.agents.devices import choose_device
from pipeline.agents.preprocessing import ActionScale, Preprocessor, RewardUnit
from pipeline.config import Config
from pipeline.envs.seeding import Stream, derive_seed
from pipeline.envs.spaces import Observations, Spaces
from pipeline.errors import InputError

Rows = Mapping[str, NDArray[Any]]


@contextmanager
def _in_float32() -> Iterator[None]:
    """A simulator may have given torch another default."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)


class Model(nn.Module):
    """Every process builds the same initial weights from the run's seed."""

    @_in_float32()
    def __init__(self, config: Config, spaces: Spaces, device: str = "cpu") -> None:
        super().__init__()
        self.spaces, self._device = spaces, choose_device(device)
        self._batch_size = config.learn.batch_size
        self.preprocess = Preprocessor(spaces, config.env.normalize_obs)
        self.scale = ActionScale(spaces.actions)
        self.reward_unit = RewardUnit(wanted=config.agent.kind in BUILT_IN)
        example = {name: _tensor(values) for name, values in example_inputs(spaces, 2).items()}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(config.seed, Stream.NETWORK))
            self.agent = build_agent(config, spaces, self.preprocess(example))
        self.to(self._device).eval()

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        """The greedy policy, from raw observations to the environment's actions."""
        actions: Tensor = self.scale(self.agent(self.preprocess(obs)))
        return actions

    @torch.no_grad()
    def act(
        self, obs: Observations, exploration: NDArray[np.float32] | None = None
    ) -> NDArray[Any]:
        """Actions for the environment: greedy, unless each instance's `exploration` is given."""
        seen = self.preprocess(self._inputs(obs))
        if exploration is None:
            chosen = self.agent(seen)
        else:
            chosen = self.agent.act(seen, torch.from_numpy(exploration))
        self._check_actions(chosen.numpy(), obs)
        layout, values = self.spaces.actions, self.scale(chosen).numpy()
        if layout.discrete or layout.dtype == "float32":
            return np.asarray(values)
        # Bounds that float32 rounded outwards must not be passed.
        low, high = np.reshape(layout.low, layout.shape), np.reshape(layout.high, layout.shape)
        return np.asarray(values.astype(np.float64).clip(low, high), layout.dtype)

    @torch.no_grad()
    def priorities(self, rows: Rows) -> NDArray[np.float32]:
        """A batch at a time, which bounds the memory that a block of images takes."""
        parts = [
            self.agent.priorities(
                self._transitions({k: v[first : first + self._batch_size] for k, v in rows.items()})
            )
            for first in range(0, len(rows["reward"]), self._batch_size)
        ]
        return self._in_env_units(_checked_priorities(torch.cat(parts), len(rows["reward"])))

    def learn(
        self, rows: Rows, weights: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        if not self.training:
            self.train()
        batch = self._transitions(rows, observe=True)
        with torch.enable_grad():  # A simulator may have turned gradients off.
            result = self.agent.learn(batch, _tensor(weights).to(self._device))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("The agent's learn must return the priorities and a dict of metrics.")
        priorities, metrics = result
        return self._in_env_units(_checked_priorities(priorities, len(weights))), metrics

    def dump_weights(self) -> bytes:
        """All that acting and giving priorities need."""
        return _dump(self.state_dict())

    def load_weights(self, weights: bytes) -> None:
        try:
            self.load_state_dict(safetensors.torch.load(weights))
        except RuntimeError as error:
            problem = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"The stored weights do not fit the agent: {problem}") from None

    def dump_training(self) -> bytes:
        """What learning needs beyond the weights."""
        return _dump(self.agent.save())

    def load_training(self, training: bytes) -> None:
        self.agent.load(safetensors.torch.load(training))

    def _check_actions(self, chosen: NDArray[Any], obs: Observations) -> None:
        layout, count = self.spaces.actions, len(obs[self.spaces.inputs[0].name])
        shape = (count,) if layout.discrete else (count, layout.size)
        if chosen.shape != shape:
            raise InputError(f"The agent gave actions of shape {chosen.shape}; expected {shape}.")
        if not layout.discrete and not np.isfinite(chosen).all():
            raise _diverged("an action")
        if self.spaces.mask is not None:
            legal = obs[self.spaces.mask] != 0
            if (legal.any(axis=1) & ~legal[np.arange(count), chosen]).any():
                raise InputError("The agent chose a forbidden action. Use obs.best_action(values).")

    def _in_env_units(self, priorities: NDArray[np.float32]) -> NDArray[np.float32]:
        return priorities * np.float32(self.reward_unit.size.item())

    def _inputs(self, rows: Rows, prefix: str = "") -> dict[str, Tensor]:
        # Images reach the device as bytes, and become floats there.
        return {p.name: _tensor(rows[prefix + p.name]).to(self._device) for p in self.spaces.inputs}

    def _transitions(self, rows: Rows, observe: bool = False) -> Transitions:
        raw = self._inputs(rows)
        action, reward, discount = (
            _tensor(rows[name]).to(self._device) for name in ("action", "reward", "discount")
        )
        if observe:
            self.preprocess.observe(raw)
        reward = reward / self.reward_unit.size
        obs, next_obs = self.preprocess(raw), self.preprocess(self._inputs(rows, "next_"))
        return Transitions(obs, self.scale.undo(action), reward, next_obs, discount)


def example_inputs(spaces: Spaces, count: int) -> Observations:
    """`count` valid observations, the same on every call."""
    rng, inputs = np.random.default_rng(0), {}
    for part in spaces.inputs:
        shape = (count, *part.shape)
        if part.kind == "discrete":
            values = np.broadcast_to(np.reshape(part.starts, part.shape), shape)
        elif part.kind == "binary" or part.name == spaces.mask:
            values = np.ones(shape)
        else:
            values = rng.random(shape) * (255 if part.is_image else 1)
        inputs[part.name] = values.astype(part.dtype)
    return inputs


def _tensor(values: NDArray[Any]) -> Tensor:
    # Apple's GPUs have no float64, and no network here uses it.
    return torch.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)


def _checked_priorities(priorities: Tensor, count: int) -> NDArray[np.float32]:
    values = torch.as_tensor(priorities).detach().cpu().numpy()
    if values.shape != (count,):
        raise InputError(f"The agent gave priorities of shape {values.shape}; expected ({count},).")
    if not np.isfinite(values).all():
        raise _diverged("a priority")
    return values


def _dump(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    own = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in tensors.items()}
    for name, values in own.items():
        if values.is_floating_point() and np.isnan(values.float().numpy()).any():
            raise _diverged(name)
    return safetensors.torch.save(own)


def _diverged(what: str) -> InputError:
    return InputError(
        f"Learning diverged: {what} is not finite. The last checkpoint is untouched. "
        "Lower learn.lr, or scale the observations and rewards."
    )
