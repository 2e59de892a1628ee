"""Importing this registers the environments that ship with replayflow."""

import gymnasium

gymnasium.register(
    "replayflow/DoubleIntegrator-v0",
    entry_point="pipeline.envs.double_integrator:make_one",
    vector_entry_point="pipeline.envs.double_integrator:make_vector",
    max_episode_steps=500,
)
