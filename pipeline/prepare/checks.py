"""Refuses settings that could not work, before anything is stored or changed."""

import math
import warnings
from pathlib import Path

from replayflow.pipeline.agents.kinds import BuiltInKind, agent_kind
from replayflow.pipeline.config import (
    LIVES,
    Config,
    Life,
    ResolvedConfig,
    Schedule,
    Source,
    changed,
    limits,
    settings_with,
)
from replayflow.pipeline.config.evaluation import evaluation_changes
from replayflow.pipeline.config.objects import MEMORY_PREFIX
from replayflow.pipeline.config.references import references
from replayflow.pipeline.config.settings import IMITATION
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.worlds.checks import check_agents
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import check_backend, torch_model
from replayflow.pipeline.model.formats import check_policy_file, is_c_file
from replayflow.pipeline.model.recurrent_state import recall
from replayflow.pipeline.prepare.sizes import check_memory
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.replay.schema import read_schema
from replayflow.pipeline.replay.table import check_batch_size
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.shapes import GRID_SIDES
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.loading import blame
from replayflow.pipeline.usercode.policy_names import policy_kind


def check_settings(config: ResolvedConfig, spaces: Spaces, local: bool) -> None:
    """Refuses settings that contradict one another, the spaces, or the user's code."""
    kind, source = row_kind(config), Source.of(config)
    kind.check()
    Pace.of(config, source)
    check_batch_size(config.learn.batch_size, read_schema(kind.schema(spaces)))
    check_memory(config, spaces)
    _check_filters(config, spaces)
    _check_picks(config)
    _check_agent(config, spaces)
    check_backend(config, spaces)
    _check_imitation(config)
    _check_exploration(config, spaces)
    _check_schedule(config, source)
    _check_snapshots(config, source)
    CustomMetrics(config.metrics.custom, spaces)
    if config.publish is not None:
        if is_c_file(Path(config.publish)):
            raise InputError(
                "--publish plays the policy that is in its file, and cannot play C. Publish as "
                ".onnx or .pt2, and write the C with `replayflow export`."
            )
        check_policy_file(Path(config.publish))
    _check_source(config, source, local)
    _check_live_baseline(config, source)
    if not local:
        require_importable(config, "Move it to a file, or train with local=True.")


def check_external(given: Config, env: EnvFacts) -> None:
    """Refuses given settings that mistake whether replayflow can step the environment."""
    if given.gives("env.external") and given.env.external != env.is_external:
        raise InputError("env.external follows from whether the environment is an ExternalEnv.")
    if env.is_external and (key := changed(given, {"env.external": True}).needs_evaluations_for):
        raise InputError(f"{key} goes by evaluations, which an ExternalEnv does not have.")


def check_against_env(config: ResolvedConfig, env: EnvFacts) -> None:
    """Refuses settings that trying out the environment has shown to be impossible."""
    row_kind(config).check_env(env)
    check_agents(config, env.agents)
    _check_exclusive(config, env)


def check_parallel(config: Config, parallel: int) -> None:
    """Refuses to train `parallel` runs at a time if the simulator can exist only once."""
    if parallel > 1 and config.env.exclusive == "machine":
        raise InputError(
            "env.exclusive=machine allows one simulator, so a group's runs cannot be parallel."
        )


def require_importable(config: Config, remedy: str) -> None:
    """Refuses code that exists only in this process, such as a notebook's."""
    for reference in references(config):
        if reference.startswith(MEMORY_PREFIX):
            name = reference.removeprefix(MEMORY_PREFIX).partition("@")[0]
            raise InputError(
                f"Other processes cannot import {name}, which is in no module. {remedy}"
            )


def require_same(run: Run, config: Config, lives: Life) -> None:
    """Refuses a value that differs from the one in `run`, for a setting with any of `lives`."""
    for key in settings_with(lives):
        _require_unchanged(run, key, run.config.get(key), config.get(key), LIVES[key])


def require_same_model(run: Run, config: ResolvedConfig, with_rows: bool = True) -> None:
    """Refuses settings that the weights of `run`, or its rows, cannot follow."""
    require_same(run, config, Life.WEIGHTS | Life.ROWS if with_rows else Life.WEIGHTS)
    if config.agent.kind == run.config.agent.kind:
        _require_same_arguments(run, config)
    checkpoint = checkpoints.load_checkpoint(run)
    if checkpoint is not None and config.agent != run.config.agent:
        try:
            torch_model(config, run.record.spaces).load_weights(checkpoint.weights.data)
        except InputError as error:
            raise InputError(
                f"The agent settings differ from those of {run.name!r}. {error}"
            ) from None


def _require_same_arguments(run: Run, config: ResolvedConfig) -> None:
    """Refuses a change of an agent's argument that declares that it shapes the weights."""
    kind = agent_kind(config)
    if not isinstance(kind, BuiltInKind):
        return
    old, new = (kind.read_arguments(one.agent.kwargs) for one in (run.config, config))
    for name, field in kind.arguments.model_fields.items():
        if Life.WEIGHTS in Life.of(field):
            _require_unchanged(run, f"agent.kwargs.{name}", old[name], new[name], Life.WEIGHTS)


def _require_unchanged(run: Run, key: str, old: object, new: object, life: Life) -> None:
    if old != new:
        raise InputError(
            f"{key} is {old!r} in {run.name!r} and cannot become {new!r}: {life.why_fixed}."
        )


def _check_source(config: Config, source: Source, local: bool) -> None:
    if config.env.external and (config.collect.collectors or config.eval.episodes):
        raise InputError("A run of an ExternalEnv has no collectors and no evaluations.")
    if local and (config.collect.pool or config.learn.pool):
        raise InputError("A local run is one process, so it cannot use work pools.")
    if local and source is Source.ACTORS:
        raise InputError("No Actor can join a local run, so an ExternalEnv cannot be --local.")
    if local and source is Source.SIMULATOR and config.collect.collectors == 0:
        raise InputError("No collector can join a local run. Set collect.collectors to 1 or more.")
    if source is Source.RECORDED and config.learner_steps is None and config.max_time is None:
        raise InputError("With no collectors, give --learner-steps or --max-time to end the run.")


def _check_live_baseline(config: Config, source: Source) -> None:
    """Refuses a baseline that the actors of an `ExternalEnv` could not begin with."""
    if not (config.env.external and (baseline := config.eval.baseline)):
        return
    if source is not Source.ACTORS:
        raise InputError(
            "eval.baseline needs a simulator or actors to play it, and this run has neither. Its "
            "estimate compares it with the recorded behaviour."
        )
    if policy_kind(baseline) != "rule":
        raise InputError(
            f"With an ExternalEnv, eval.baseline is your rule, as file.py:name; got {baseline!r}. "
            "To begin with a run's policy, give --from."
        )
    if not config.collect.gate:
        raise InputError("With collect.gate=false, no actor would play eval.baseline.")
    if not (config.from_run or config.agent.offline):
        raise InputError(
            "Actors would try untrained weights beside eval.baseline, unless the agent first "
            "clones it. That takes a built-in agent.kind, with agent.offline on."
        )


def _check_exclusive(config: Config, env: EnvFacts) -> None:
    if config.env.exclusive != "machine":
        return
    collect = config.collect
    conflicts = {
        "collect.collectors above 1": collect.collectors > 1 and collect.pool is None,
        "collect.num_envs above 1": collect.num_envs > 1 and not env.is_vector,
        "eval.opponent": config.eval.opponent not in (None, config.env.others),
        **dict.fromkeys(evaluation_changes(config), collect.collectors > 0),
    }
    for setting, is_given in conflicts.items():
        if is_given:
            raise InputError(
                f"env.exclusive=machine allows one simulator, and {setting} would need another."
            )


def _check_filters(config: Config, spaces: Spaces) -> None:
    if not config.agent.filters:
        return
    if config.agent.network:
        raise InputError("agent.filters belongs to the encoder that your agent.network replaces.")
    if not spaces.grids:
        raise InputError(
            "agent.filters needs a grid in the observation: a MultiBinary, or a Box of bool, with "
            f"three axes and {GRID_SIDES[0]} to {GRID_SIDES[-1]} cells a side."
        )


def _check_picks(config: Config) -> None:
    obstacles = {
        "agent.memory": config.agent.memory,
        "agent.network": config.agent.network,
        "your own agent.kind": not config.agent.is_built_in,
    }
    for name, is_used in obstacles.items():
        if is_used and config.env.picks:
            raise InputError(f"env.picks cannot take {name}, whose features pool the members.")


def _check_agent(config: ResolvedConfig, spaces: Spaces) -> None:
    """Refuses an agent that does not fit the actions, its device, or a first observation."""
    kind = agent_kind(config)
    kind.check_actions(spaces.actions)
    kind.read_arguments(config.agent.kwargs)
    # Loading torch takes seconds, so it is left to the roles unless there is something to try.
    if config.agent.is_built_in and not (config.agent.network or config.learn.device != "cpu"):
        return
    from replayflow.pipeline.model.devices import check_device
    from replayflow.pipeline.model.model import example_inputs

    if config.learn.pool is None:
        check_device(config.learn.device)
    try:
        model = torch_model(config, spaces)
        model.act(recall(model, example_inputs(spaces, 2), None)[0])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The agent failed on a first observation: {blame(error)}") from error


def _check_imitation(config: ResolvedConfig) -> None:
    in_use = {
        "agent.imitation": config.agent.imitation != IMITATION,
        "agent.offline": config.agent.offline,
    }
    for key, is_used in in_use.items():
        if is_used and not config.agent.is_built_in:
            raise InputError(
                f"{key} changes the loss of dqn, td3 or sac, and cannot apply to your own "
                "agent.kind."
            )
    if config.replay.demo_share and config.learn.batch_size < 2:
        raise InputError("replay.demo_share cannot divide a learn.batch_size of 1.")


def _check_schedule(config: Config, source: Source) -> None:
    rate, limit = config.learn.lr, source.limit(config)
    if isinstance(rate, Schedule) and rate.end == 0 and (limit or math.inf) > rate.length(limit):
        warnings.warn(
            f"learn.lr comes down to 0 at step {rate.length(limit):,}, and nothing is learned "
            "after that.",
            stacklevel=1,
        )


def _check_snapshots(config: Config, source: Source) -> None:
    every = config.learn.snapshot_every
    if every and (count := (source.limit(config) or 0) // every) > limits.SNAPSHOTS:
        raise InputError(
            f"learn.snapshot_every={every:,} would make {count:,} snapshots, and a run keeps "
            f"{limits.SNAPSHOTS:,} at most."
        )


def _check_exploration(config: Config, spaces: Spaces) -> None:
    if config.collect.held_share and spaces.actions.discrete:
        raise InputError("collect.held_share holds continuous actions, and these are all discrete.")
    chosen = config.collect.exploration
    if chosen is None or not spaces.actions.discrete:
        return
    if isinstance(chosen, Schedule):
        chosen = (chosen.start, chosen.end)
    largest = max(chosen) if isinstance(chosen, tuple) else chosen
    if largest > 1:
        raise InputError(f"collect.exploration: an epsilon is from 0 to 1; got {largest:g}.")
