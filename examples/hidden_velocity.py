"""CartPole and Pendulum with their velocities hidden, so that one observation is not enough.

    replayflow train examples/hidden_velocity.py:cartpole --set agent.memory=64
    replayflow train examples/hidden_velocity.py:pendulum --set agent.memory=64 --steps 40000

The agent has to remember earlier observations to tell how fast things move.
"""

import gymnasium
from gymnasium.wrappers import TransformObservation


def only(env, kept):
    """Wraps `env` so that it observes only the elements at the indices `kept`."""
    space = gymnasium.spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return TransformObservation(env, lambda obs: obs[kept], space)


def cartpole():
    """Observes the cart's position and the pole's angle."""
    return only(gymnasium.make("CartPole-v1"), [0, 2])


def pendulum():
    """Observes the cosine and sine of the angle."""
    return only(gymnasium.make("Pendulum-v1"), [0, 1])
