"""The defaults that depend on the environment's spaces. None depends on its name."""

from typing import Any

from replayflow.pipeline.agents.arguments import ARGUMENTS, read_arguments
from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.prepare.presets import preset_values
from replayflow.pipeline.prepare.row_defaults import hindsight_obstacle
from replayflow.pipeline.roles.pace import is_offline
from replayflow.pipeline.spaces.spaces import Spaces

_EXTERNAL: dict[str, Any] = {"env.external": True, "collect.collectors": 0}
_KWARGS = "agent.kwargs."
# Twenty long episodes can cost ten times the training between two evaluations.
_EVALUATION_BUDGET = 2
_ANNEALED_BETA = 0.4
_SEARCH_STEPS = 100_000
_STEPS = 100_000
_STEPS_WITH_TARGET = 1_000_000


def open_defaults(config: Config, recipe: Recipe, findings: EnvFacts) -> dict[str, Any]:
    """Values, by dotted key, for what the user has left open."""
    spaces, collect = findings.spaces, config.collect
    external = _EXTERNAL if findings.is_external else {}
    kind = _kind(config, spaces, is_offline(changed(config, external)))
    relabels = config.replay.hindsight != 0 and not hindsight_obstacle(config, findings)
    suited = preset_values(config, kind, spaces, relabels)
    arguments = {key: suited.pop(key) for key in list(suited) if key.startswith(_KWARGS)}
    if config.env.exclusive and not findings.is_vector:
        suited["collect.num_envs"] = 1
    if findings.is_external:
        suited |= _EXTERNAL | {"eval.episodes": 0}
    if not config.gives("eval.every"):
        suited["eval.budget"] = _EVALUATION_BUDGET
    if config.replay.anneal_step:
        suited["replay.beta"] = _ANNEALED_BETA
    defaults = {key: value for key, value in suited.items() if not config.gives(key)}
    if config.env.normalize_obs is None:  # Users' own networks get observations as they are.
        defaults["env.normalize_obs"] = kind in ARGUMENTS and config.agent.network is None
    has_a_start = config.preload or config.from_run
    if collect.search_steps is None:
        searches = collect.exploration is None and not (has_a_start or findings.is_external)
        defaults["collect.search_steps"] = _SEARCH_STEPS if searches else 0
    if kind in ARGUMENTS:
        preset = {key.removeprefix(_KWARGS): value for key, value in arguments.items()}
        defaults["agent.kwargs"] = read_arguments(kind, preset | config.agent.kwargs)
    num_envs = findings.fixed_num_envs or defaults.get("collect.num_envs", collect.num_envs)
    defaults |= {
        "agent.kind": kind,
        "collect.num_envs": num_envs,
        "collect.block_rows": collect.block_rows or _block_rows(findings, num_envs),
    }
    if config.agent.clip_rewards is None:
        defaults["agent.clip_rewards"] = recipe.clips_rewards()
    has_limit = config.steps or config.learner_steps is not None or config.max_time
    has_only_rows = collect.collectors == 0 and has_a_start
    if not (has_limit or has_only_rows):
        defaults["steps"] = _STEPS if config.target_return is None else _STEPS_WITH_TARGET
    return defaults


def _kind(config: Config, spaces: Spaces, offline: bool) -> str:
    if (kind := config.agent.kind) is not None:
        return kind.lower() if kind.lower() in ARGUMENTS else kind
    if spaces.actions.discrete:
        return "dqn"
    # SAC's entropy is for exploring, and offline would only pull the policy away from the data.
    usual, other = ("td3", "sac") if offline or spaces.actions.choices else ("sac", "td3")
    only_others = ARGUMENTS[other].model_fields.keys() - ARGUMENTS[usual].model_fields.keys()
    return usual if only_others.isdisjoint(map(str.lower, config.agent.kwargs)) else other


def _block_rows(findings: EnvFacts, num_envs: int) -> int:
    if any(part.is_image for part in findings.spaces.parts):
        # An instance's frames are shared only among its rows of one block.
        return 64 * min(num_envs, 128)
    return 128 if findings.spaces.actions.discrete else 64
