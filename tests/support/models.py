"""Small models on either backend, and rows for them."""

import numpy as np
from torch import nn

from replayflow import Config
from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.model.model import example_inputs
from replayflow.pipeline.prepare.plan import plan
from tests.support.commands import ROOT

QUANTILES = f"{ROOT}/examples/quantile_dqn.py:QuantileDQN"
"""The `agent.kind` of a user's own agent."""


def moody(shape):
    """An `agent.network` that has buffers, and behaves otherwise in training than in evaluation."""
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.5))


def build(env, settings=()):
    """A small model for `env`, on torch unless the settings say otherwise."""
    given = {"agent.hidden": [16], "learn.backend": "torch", **dict(settings)}
    record = plan(Config.load(env=env, set=given), local=True)
    return build_model(record.config, record.spaces)


def build_kind(kind, backend, settings=()):
    """A small model of a built-in agent, for an environment that suits it."""
    env = "CartPole-v1" if kind == "dqn" else "Pendulum-v1"
    return build(env, {"agent.kind": kind, "learn.backend": backend, **dict(settings)})


def batch_for(model, count=8):
    """Rows with the model's example observations, and rewards that count from 0."""
    obs, actions = example_inputs(model.spaces, count), model.spaces.actions
    return {
        **obs,
        **{f"next_{name}": values[::-1].copy() for name, values in obs.items()},
        **{p.name: np.full((count, *p.shape), _least(p), p.dtype) for p in actions.parts},
        "reward": np.arange(count, dtype=np.float32),
        "discount": np.full(count, 0.5, np.float32),
    }


def _least(part):
    return part.bounds()[0] if part.kind == "discrete" else 0


def fit(model, rows):
    """Fits the model's scales to `rows`. Returns whether the unit of reward was set anew."""
    model.fit_observations(rows, {k: np.ptp(rows[k], axis=0) for k in model.observation_fields})
    return model.fit_rewards([rows])


def stacked(*batches):
    """Batches as the stack that `Model.learn` takes."""
    return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}
