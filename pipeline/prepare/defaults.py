"""The defaults that depend on the environment's spaces. None depends on its name."""

from typing import Any

from pipeline.config import Config
from pipeline.envs.checks import Findings
from pipeline.envs.recipe import Recipe

TAKES_DISCRETE_ACTIONS = {"dqn": True, "td3": False, "sac": False}
"""The built-in agents."""

# An actor learns only from its critics, so each row needs more updates.
_BOX_ACTIONS = {
    ("collect", "num_envs"): 8,
    ("learn", "batch_size"): 128,
    ("learn", "samples_per_insert"): 32,
    ("eval", "every"): 1000,
}
# A sample costs hundreds of times as much through the large convolutions.
_LARGE_IMAGES = {
    ("learn", "batch_size"): 32,
    ("learn", "lr"): 1e-4,
    ("learn", "samples_per_insert"): 2,
    ("eval", "every"): 100_000,
}
# Small batches give noisy updates, which a fast target would follow.
_LARGE_IMAGE_TARGET_RATE = 0.02
# Twenty long episodes can cost ten times the training between two evaluations.
_EVALUATION_BUDGET = 2
_STEPS = 100_000
_STEPS_WITH_TARGET = 1_000_000


def open_defaults(config: Config, recipe: Recipe, findings: Findings) -> dict[str, Any]:
    """Values, by dotted key, for what the user has left open."""
    spaces, collect = findings.spaces, config.collect
    large_images = any(part.is_large_image for part in spaces.inputs)
    suited = ({} if spaces.actions.discrete else _BOX_ACTIONS) | (
        _LARGE_IMAGES if large_images else {}
    )
    if config.env.exclusive and not findings.is_vector:
        suited = suited | {("collect", "num_envs"): 1}
    if findings.is_external:
        suited = suited | {
            ("env", "external"): True,
            ("collect", "collectors"): 0,
            ("eval", "episodes"): 0,
        }
    if "every" not in config.eval.model_fields_set:
        suited = suited | {("eval", "budget"): _EVALUATION_BUDGET}
    defaults: dict[str, Any] = {
        f"{section}.{key}": value
        for (section, key), value in suited.items()
        if key not in getattr(config, section).model_fields_set
    }
    kind = config.agent.kind or ("dqn" if spaces.actions.discrete else "td3")
    if kind.lower() in TAKES_DISCRETE_ACTIONS:
        kind = kind.lower()
        if large_images and "target_rate" not in map(str.lower, config.agent.kwargs):
            defaults["agent.kwargs.target_rate"] = _LARGE_IMAGE_TARGET_RATE
    num_envs = findings.fixed_num_envs or defaults.get("collect.num_envs", collect.num_envs)
    defaults |= {
        "agent.kind": kind,
        "collect.num_envs": num_envs,
        "collect.block_rows": collect.block_rows or _block_rows(findings, num_envs),
    }
    if config.agent.clip_rewards is None:
        defaults["agent.clip_rewards"] = recipe.clips_rewards()
    has_limit = config.steps or config.learner_steps is not None or config.max_time
    has_only_rows = collect.collectors == 0 and (config.preload or config.from_run)
    if not (has_limit or has_only_rows):
        defaults["steps"] = _STEPS if config.target_return is None else _STEPS_WITH_TARGET
    return defaults


def _block_rows(findings: Findings, num_envs: int) -> int:
    if any(part.is_image for part in findings.spaces.parts):
        # An instance's frames are shared only among its rows of one block.
        return 64 * min(num_envs, 128)
    return 128 if findings.spaces.actions.discrete else 64
