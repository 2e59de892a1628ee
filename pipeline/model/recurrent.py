"""A `Model` whose agent sees what a `Memory` has made of the episode so far."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import Agent, Observation, Transitions
from replayflow.pipeline.agents.networks.encoders import UserEncoder
from replayflow.pipeline.agents.networks.memory import Memory
from replayflow.pipeline.config import Config
from replayflow.pipeline.model.building import build_agent, encoder_factory, feature_count
from replayflow.pipeline.model.model import Model, Rows, by_name, numbers
from replayflow.pipeline.model.normalization.rewards import Rewards
from replayflow.pipeline.model.recurrent_state import (
    NEXT_STATE,
    STATE,
    State,
    action_codes,
    code_width,
    state_width,
)
from replayflow.pipeline.model.windows import Windows
from replayflow.pipeline.spaces.actions import ContinuousPart
from replayflow.pipeline.spaces.spaces import Observations

_FEATURES = "features"


class _Sequences(NamedTuple):
    """A batch of rows on the device. `windows` index its (row, place) tensors."""

    windows: Windows
    obs: dict[str, Tensor]
    """Only those that `real` marks, end to end."""
    real: Tensor
    codes: Tensor
    state: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor


class RecurrentModel(Model):
    """The agent is the usual one, over the memory's features, and learns from flat transitions.

    The memory learns from the values' loss alone, as a shared encoder does in Yarats et al. 2021.
    It has no target copy, so one pass over a batch serves every network.
    """

    reward_fields = ("reward", "length", "burn_in", "terminated")

    def _build_agent(self, config: Config, example: Observation) -> Agent:
        actions, width = self.spaces.actions, config.agent.memory
        self._gamma, self._n_step = config.agent.gamma, config.agent.n_step
        self.state_width = state_width(width, actions)
        encoder = encoder_factory(config, self.spaces, example)()
        features = feature_count(encoder, example)
        self.memory = Memory(encoder, features, code_width(actions), width)
        recalled = Observation({"obs": torch.zeros(2, features + width)}, None)
        agent = build_agent(config, self.spaces, recalled, lambda: UserEncoder(nn.Identity()))
        of_values: Adam = vars(agent)["optimizer" if actions.discrete else "critic_optimizer"]
        of_values.parameters += self.memory.parameters()
        return agent

    def forward(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`obs` also has the state, and the result the next."""
        actions, seen = self.spaces.actions, self.preprocess(obs)
        features, state = self.memory(seen, obs[STATE])
        vectors = self.agent(self._observation(features, seen.legal))
        named = self._exported(vectors)
        # As in a stored row, an amount is the one that the environment got, after any rounding.
        amounts = [
            part.to_unit(named[part.name].reshape(-1, part.width), torch)
            for part in actions.parts
            if isinstance(part, ContinuousPart)
        ]
        if amounts:
            vectors = torch.cat([*amounts, vectors[:, actions.continuous_size :]], dim=1)
        codes = action_codes(actions, vectors, torch)
        return named | {NEXT_STATE: torch.cat([state[:, : -codes.shape[1]], codes], dim=1)}

    @torch.no_grad()
    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State]:
        """What `act` takes, and the state that has seen `obs`. None begins every episode."""
        if state is None:
            state = np.zeros((len(obs[self.spaces.inputs[0].name]), self.state_width), np.float32)
        features, seen = self.memory(super()._seen(obs), torch.from_numpy(state))
        return obs | {_FEATURES: features.numpy()}, seen.numpy()

    def values(self, obs: Observations) -> None:
        """An observation has no value apart from what came before it."""

    @property
    def observation_fields(self) -> list[str]:
        return [*super().observation_fields, "length"]

    def fit_observations(self, sample: Rows, spans: Rows) -> None:
        """Takes the sequences' observations one by one, without their padding."""
        steps, element_spans = {}, {}
        for name in self.preprocess.standardized:
            real = np.arange(sample[name].shape[1]) <= sample["length"][:, None]
            # Only the first place of a sequence is never padding.
            steps[name], element_spans[name] = sample[name][real], spans[name][0]
        super().fit_observations(steps, element_spans)

    def _input_layers(self) -> list[tuple[Tensor, Tensor]]:
        of_input, _, input_bias, _ = self.memory.lstm.parameters()
        return [*super()._input_layers(), (of_input, input_bias)]

    def _trust(self, rows: Rows) -> NDArray[np.float32]:
        """That of each sequence's least trusted step."""
        trust, least = super()._trust(rows), np.ones(len(rows["length"]), np.float32)
        np.minimum.at(least, Windows.of(rows, self._gamma, self._n_step).row, trust)
        return least

    def _rewards_of(self, rows: Rows) -> Rewards:
        windows = Windows.of(rows, self._gamma, self._n_step)
        return Rewards(windows.reward, windows.discount)

    def _seen(self, obs: Observations) -> Observation:
        legal = self.spaces.legal(obs, np)
        features = torch.from_numpy(obs[_FEATURES])
        return self._observation(features, None if legal is None else torch.from_numpy(legal))

    @torch.no_grad()
    def _priorities(self, rows: Rows) -> NDArray[np.float32]:
        batch = self._sequences(rows)
        return batch.windows.by_row(self.agent.priorities(self._unrolled(batch)).cpu().numpy())

    @torch.enable_grad()
    def _learn(
        self, rows: Rows, weights: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        if not self.training:
            self.train()
        size, errors, reports = weights.shape[-1], [], []
        for number, own_weights in enumerate(weights):
            own = slice(number * size, (number + 1) * size)
            batch = self._sequences({name: values[own] for name, values in rows.items()})
            by_step = self._on_device(own_weights[:, batch.windows.row])
            given, metrics = self.agent.learn(self._unrolled(batch), *by_step)
            errors.append((batch.windows, given))
            reports.append(numbers(metrics, self._device))
        means = {name: fmean(torch.stack(some).tolist()) for name, some in by_name(reports).items()}
        return np.stack([windows.by_row(given.cpu().numpy()) for windows, given in errors]), means

    def _sequences(self, rows: Rows) -> _Sequences:
        actions, windows = self.spaces.actions, Windows.of(rows, self._gamma, self._n_step)
        count, steps = len(rows["length"]), int(rows["length"].max())
        real = np.arange(steps + 1) <= rows["length"][:, None]
        obs = {part.name: rows[part.name][:, : steps + 1][real] for part in self.spaces.inputs}
        vectors = actions.to_agent(
            {p.name: rows[p.name][:, :steps].reshape(-1, *p.shape) for p in actions.parts}
        )
        arrays = (
            real,
            action_codes(actions, vectors, np).reshape(count, steps, -1),
            rows[STATE],
            vectors[windows.row * steps + windows.first],
            self.reward_unit.normalized(windows.reward, windows.discount),
            windows.discount,
        )
        return _Sequences(windows, self._ready(obs), *map(self._on_device, arrays))

    def _unrolled(self, batch: _Sequences) -> Transitions:
        seen, (row, first, last, *_) = self.preprocess.on_device(batch.obs), batch.windows
        features = self.memory.unroll(seen, batch.real, batch.codes, batch.state).flatten(0, 1)
        # Where each (row, place) lies among the real observations.
        packed = batch.real.flatten().cumsum(0) - 1

        def at(places: NDArray[np.intp], features: Tensor) -> Observation:
            index = self._on_device(row * batch.real.shape[1] + places)
            legal = None if seen.legal is None else seen.legal[packed[index]]
            return self._observation(features.index_select(0, index), legal)

        obs, following = at(first, features), at(last, features.detach())
        return Transitions(obs, batch.action, batch.reward, following, batch.discount)

    def _observation(self, features: Tensor, legal: Tensor | None) -> Observation:
        return self.preprocess.observation({"obs": features}, legal)
