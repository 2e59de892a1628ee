"""What each preset sets, for each kind of learning. docs/presets.md has the reasons."""

from collections.abc import Mapping
from typing import Any

from pipeline.envs.spaces import Spaces

Values = Mapping[str, Any]

# An actor learns only from its critics, so each row needs more updates.
_AMOUNTS: Values = {
    "collect.num_envs": 8,
    "learn.batch_size": 128,
    "learn.samples_per_insert": 32,
    "eval.every": 1000,
}
_ENTROPY_OF_AN_AMOUNT = -1.0
_SAC: Values = {
    "agent.n_step": 1,
    "agent.kwargs.target_rate": 0.1,
    "agent.kwargs.actor_every": 2,
    "collect.exploration": 0,
}
# A sample costs hundreds of times as much through the large convolutions.
_LARGE_IMAGES: Values = {
    "learn.batch_size": 32,
    "learn.lr": 1e-4,
    "learn.samples_per_insert": 2,
    "eval.every": 100_000,
    # Small batches give noisy updates, which a fast target would follow.
    "agent.kwargs.target_rate": 0.02,
}
_THRIFTY_CHOICES: Values = {
    "collect.num_envs": 4,
    "learn.samples_per_insert": 128,
    "learn.lr": 1e-3,
    "agent.kwargs.target_rate": 0.03,
    "eval.every": 1000,
}
_THRIFTY_AMOUNTS: Values = {
    "collect.num_envs": 4,
    "learn.samples_per_insert": 128,
    "learn.lr": 1e-3,
    "agent.kwargs.target_rate": 0.02,
}
_THRIFTY_LARGE_IMAGES: Values = {"learn.samples_per_insert": 8, "eval.every": 25_000}


def preset_values(preset: str, kind: str, spaces: Spaces) -> dict[str, Any]:
    """By dotted key. The rest keep the defaults of `Config`, which are `fast`'s for DQN."""
    actions, thrifty = spaces.actions, preset == "thrifty"
    large_images = any(part.is_large_image for part in spaces.inputs)
    layers = [
        (not actions.discrete, _AMOUNTS),
        (kind == "sac", _SAC),
        (thrifty, _THRIFTY_CHOICES if actions.discrete else _THRIFTY_AMOUNTS),
        (large_images, _LARGE_IMAGES),
        (large_images and thrifty, _THRIFTY_LARGE_IMAGES),
    ]
    values = {key: value for applies, layer in layers if applies for key, value in layer.items()}
    if kind == "sac":
        values["agent.kwargs.target_entropy"] = _ENTROPY_OF_AN_AMOUNT * actions.amounts
    if actions.choices:  # SAC has no noise of its own for these.
        values.pop("collect.exploration", None)
    return values
