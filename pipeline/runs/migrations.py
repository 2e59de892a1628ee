"""Turns what an earlier release has stored into today's form. No other code knows of old formats.

A run is upgraded in memory whenever it is opened, and is stored in the present format when it is
resumed. Its policy acts as it did. It may go on learning by today's mechanisms.
"""

from collections.abc import Callable
from typing import Any

Stored = dict[str, Any]
"""A record as its JSON has it. Each step below changes it in place."""

_BEFORE_THE_SETTING: dict[str, dict[str, Any]] = {
    "env": {"find_masks": False, "normalize_obs": False},
    "agent": {"offline": False, "unit_free": False, "clip_rewards": False},
    "replay": {"hindsight": 0},
    "collect": {"search_steps": 0, "block_rows": 1},
    "learn": {"backend": "torch"},
}
"""How a run behaved whose record lacks one of these settings, or has null for it."""

_BEFORE_THE_ARGUMENT: dict[str, dict[str, Any]] = {
    "dqn": {"huber_width": 1.0, "dueling": True, "target_rate": 0.15},
    "td3": {"huber_width": 1.0, "target_rate": 0.1, "policy_delay": 2}
    | {"target_noise": 0.2, "noise_clip": 0.5},
    "sac": {"huber_width": 1.0, "target_rate": 0.02, "temperature": 0.1}
    | {"target_entropy": None, "actor_every": 1, "pessimism": 1.0},
}
"""Likewise for the built-in agents' arguments."""

_MOVED_MODULES = {
    "pipeline.envs.double_integrator:": "replayflow.pipeline.envs.make.double_integrator:",
    "pipeline.datasets.minari_env:": "replayflow.pipeline.datasets.minari_env:",
}
"""The modules of ours that records name, from before they were in one package."""


def upgraded_record(stored: Stored, format: int) -> Stored:
    """The JSON of a record that was stored in `format`, as it would be stored today."""
    for last_format, step in _STEPS:
        if format <= last_format:
            step(stored)
    return stored


def _list_action_parts(record: Stored) -> None:
    """An action was one Discrete or Box. It is now a list of parts."""
    old = record["spaces"]["actions"]
    part = {"name": "action", "path": (), "shape": old["shape"], "dtype": old["dtype"]}
    if old["discrete"]:
        part |= {"kind": "choices", "starts": [old["start"]], "sizes": [old["count"]]}
    else:
        part |= {"kind": "amounts", "low": old["low"], "high": old["high"]}
    record["spaces"]["actions"] = {"parts": [part]}


def _fill_in_settings(record: Stored) -> None:
    """Gives each setting that came later the value under which the run behaves as it did."""
    config = record["config"]
    for section, earlier in _BEFORE_THE_SETTING.items():
        config[section] |= {k: v for k, v in earlier.items() if config[section].get(k) is None}
    if any(isinstance(value, dict) for value in config["env"]["kwargs"].values()):
        config["env"].setdefault("merge_registered", False)
    agent = config["agent"]
    if agent["kind"] in _BEFORE_THE_ARGUMENT:
        given = {name.lower(): value for name, value in agent["kwargs"].items()}
        agent["kwargs"] = _BEFORE_THE_ARGUMENT[agent["kind"]] | given


def _store_the_source(record: Stored) -> None:
    """Where the rows come from was worked out from the settings each time."""
    config = record["config"]
    has_rows = config["preload"] or (config["from_run"] and not config.get("fresh_replay"))
    is_external = config["env"].get("external", False)
    awaits_actors = is_external and not (has_rows and config["learner_steps"] is not None)
    if config["collect"]["collectors"] == 0 and config["steps"] is None and not awaits_actors:
        record["source"] = "recorded"
    else:
        record["source"] = "actors" if is_external else "simulator"


def _name_a_sweeps_agent(record: Stored) -> None:
    """The names in `agent.kwargs` could choose the agent, which the trials to come must keep."""
    agent = (record.get("sweep") or {}).get("given", {}).get("agent", {})
    if agent.get("kwargs") and agent.get("kind") is None:
        agent["kind"] = record["config"]["agent"]["kind"]


def _follow_moved_modules(record: Stored) -> None:
    env, registrations = record["config"]["env"], ("registration", "eval_registration")
    for old, new in _MOVED_MODULES.items():
        if env["id"].startswith(old):
            env["id"] = env["id"].replace(old, new, 1)
        for registration in filter(None, map(record.get, registrations)):
            registration["fields"] = registration["fields"].replace(f"'{old}", f"'{new}")


_STEPS: tuple[tuple[int, Callable[[Stored], None]], ...] = (
    (1, _list_action_parts),
    (5, _fill_in_settings),
    (5, _store_the_source),
    (5, _name_a_sweeps_agent),
    (5, _follow_moved_modules),
)
"""In order, each with the last format that needs it."""
