"""Turns what an earlier release has stored into today's form: a run's record and its weights.

A run is upgraded in memory whenever it is opened, and is stored in the present format when it is
resumed. Its policy acts as it did. It may go on learning by today's mechanisms.

A resume leaves the best weights and the snapshots as they were stored, so weights are upgraded each
time that they are read. The record keeps what that takes, as its `earlier_weights`.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.spaces.observations import ImagePart
from replayflow.pipeline.spaces.shapes import grid_axis

Stored = dict[str, Any]
"""A record as its JSON has it. Each step below changes it in place."""
_Tensors = dict[str, dict[str, Any]]
"""The `dtype`, `shape` and `data` of each tensor in a safetensors file, by name."""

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


class EarlierWeights(BaseModel):
    """What it takes to read the weights that a run stored in an earlier format."""

    model_config = ConfigDict(frozen=True)

    added_variance: float
    """What the run added to an observation's variance before it standardized by it."""
    has_running_unit: bool
    """Whether its agent is built in, and so has a running unit of reward today."""


def upgraded_record(stored: Stored, format: int) -> Stored:
    """The JSON of a record that was stored in `format`, as it would be stored today."""
    for last_format, step in _STEPS:
        if format <= last_format:
            step(stored)
    return stored


def upgraded_weights(file: bytes, earlier: EarlierWeights | None) -> bytes:
    """A safetensors file of weights, in today's form, that act as those in `file` did.

    `earlier` is None for a run that began in the present format. Any other run may have weights of
    both forms, and those that are in today's already stay as they are.
    """
    if earlier is None:
        return file
    tensors: _Tensors = dict(safetensors.deserialize(file))  # type: ignore[no-untyped-call]
    names = set(tensors)
    _store_deviations(tensors, earlier)
    _store_the_running_unit(tensors, earlier)
    return file if tensors.keys() == names else _serialized(tensors)


def _list_action_parts(record: Stored) -> None:
    """An action was one Discrete or Box. It is now a list of parts."""
    old = record["spaces"]["actions"]
    part = {"name": "action", "path": (), "shape": old["shape"], "dtype": old["dtype"]}
    if old["discrete"]:
        part |= {"starts": [old["start"]], "sizes": [old["count"]], "binary": False}
    else:
        part |= {"low": old["low"], "high": old["high"]}
    record["spaces"]["actions"] = {"parts": [part]}


def _name_action_kinds(record: Stored) -> None:
    """Names the kind of each part of an action, which had another name or none."""
    for part in record["spaces"]["actions"]["parts"]:
        part["kind"] = "continuous" if "low" in part else "discrete"


def _name_observation_kinds(record: Stored) -> None:
    """Images, boards and grids were Boxes or MultiBinaries that their other fields marked out."""
    for part in record["spaces"]["parts"]:
        shape, are_pixels = tuple(part["shape"]), part.pop("pixels", True)
        if part["kind"] == "box" and ImagePart.fits(shape, part["dtype"]):
            part["kind"] = "image" if are_pixels else "board"
        elif (part["kind"] == "binary" or part["dtype"] == "bool") and grid_axis(shape) is not None:
            part["kind"] = "grid"


def _retire_unit_free(record: Stored) -> None:
    """Stores on the spaces how the run standardizes, which followed from `agent.unit_free`.

    With it off, as it was before it existed, every Box but an image was standardized, even one of
    bool. Each element got a standard deviation of 1, after 1e-8 was added to its variance.
    """
    agent, spaces = record["config"]["agent"], record["spaces"]
    was_on = agent.pop("unit_free")
    boxes = [
        part
        for part in spaces["parts"]
        if not part["aux"] and (part["kind"] in ("box", "board") or part["dtype"] == "bool")
    ]
    std = 1.0
    if was_on:
        boxes = [part for part in boxes if part["dtype"] != "bool"]
        std = min(1, math.sqrt(3 / max(sum(math.prod(part["shape"]) for part in boxes), 1)))
    spaces["standardized"] = {part["name"]: std for part in boxes}
    record["earlier_weights"] = {
        "added_variance": 0 if was_on else 1e-8,
        "has_running_unit": agent["kind"] in _BEFORE_THE_ARGUMENT,
    }
    if sweep := record.get("sweep"):
        sweep["given"].get("agent", {}).pop("unit_free", None)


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
    """Adds the source of the rows, by the rule that worked it out from the settings."""
    config = record["config"]
    has_rows = config["preload"] or (config["from_run"] and not config.get("fresh_replay"))
    is_external = config["env"].get("external", False)
    awaits_actors = is_external and not (has_rows and config["learner_steps"] is not None)
    if config["collect"]["collectors"] == 0 and config["steps"] is None and not awaits_actors:
        record["source"] = "recorded"
    else:
        record["source"] = "actors" if is_external else "simulator"


def _name_a_sweeps_agent(record: Stored) -> None:
    """Names the agent of a sweep whose given or searched arguments chose it."""
    if sweep := record.get("sweep"):
        agent = sweep["given"].setdefault("agent", {})
        has_arguments = agent.get("kwargs") or any("agent.kwargs" in key for key in sweep["over"])
        if has_arguments and agent.get("kind") is None:
            agent["kind"] = record["config"]["agent"]["kind"]


def _follow_moved_modules(record: Stored) -> None:
    """Records name some of our own modules, which have moved since."""
    env, registrations = record["config"]["env"], ("registration", "eval_registration")
    for old, new in _MOVED_MODULES.items():
        if env["id"].startswith(old):
            env["id"] = env["id"].replace(old, new, 1)
        for registration in filter(None, map(record.get, registrations)):
            registration["fields"] = registration["fields"].replace(f"'{old}", f"'{new}")


def _keep_plain_learning(record: Stored) -> None:
    """Turns off the ways of learning that came with format 8, which new runs get by default."""
    config = record["config"]
    agent = config["agent"]
    config["replay"].setdefault("recency", 0)
    config["collect"].setdefault("held_share", 0)
    agent.setdefault("convolutions", "nature")
    if agent["kind"] in _BEFORE_THE_ARGUMENT:
        agent["kwargs"].setdefault("heteroscedastic", False)
    if agent["kind"] == "sac":
        agent["kwargs"].setdefault("entropy_fall", 0)


_STEPS: tuple[tuple[int, Callable[[Stored], None]], ...] = (
    (1, _list_action_parts),
    (5, _name_action_kinds),
    (5, _name_observation_kinds),
    (5, _fill_in_settings),
    (5, _retire_unit_free),
    (5, _store_the_source),
    (5, _name_a_sweeps_agent),
    (5, _follow_moved_modules),
    (7, _keep_plain_learning),
)
"""In order, each with the last format that needs it."""


def _store_deviations(tensors: _Tensors, earlier: EarlierWeights) -> None:
    """Up to format 4, a standardized part had a variance in place of its deviation and stretch.

    In format 5 it had a deviation, to whose square a run with a fixed unit of reward still added.
    """
    has_fixed_unit = earlier.has_running_unit and "reward_unit.peak" not in tensors
    for name in [name for name in tensors if re.fullmatch(r"preprocess\.steps\.\d+\.mean", name)]:
        step = name.removesuffix(".mean")
        if f"{step}.variance" in tensors:
            variance = _floats(tensors.pop(f"{step}.variance"))
            tensors[f"{step}.stretch"] = _tensor(np.ones(variance.size))
        elif has_fixed_unit:
            variance = _floats(tensors[f"{step}.deviation"]) ** 2
        else:
            continue
        tensors[f"{step}.deviation"] = _tensor(np.sqrt(variance + earlier.added_variance))


def _store_the_running_unit(tensors: _Tensors, earlier: EarlierWeights) -> None:
    """Gives the unit of reward the offset and the peak that came with format 5.

    Before that, a running unit kept the sums that it was worked out from. A fixed unit keeps its
    size, and has no peak until it is next fitted, from which time it runs.
    """
    tensors.setdefault("reward_unit.offset", {"dtype": "F64", "shape": [], "data": bytes(8)})
    if "reward_unit.largest" in tensors:
        largest = _floats(tensors.pop("reward_unit.largest"))
        del tensors["reward_unit.means"], tensors["reward_unit.count"]
        tensors["reward_unit.settled"]["data"] = (largest > 0).tobytes()
        tensors["reward_unit.peak"] = _tensor(largest / _floats(tensors["reward_unit.size"]))
    elif earlier.has_running_unit:
        tensors.setdefault("reward_unit.peak", _tensor(0))


def _floats(tensor: dict[str, Any]) -> Any:
    return np.frombuffer(tensor["data"], "<f4").reshape(tensor["shape"])


def _tensor(values: Any) -> dict[str, Any]:
    array = np.asarray(values, "<f4")
    return {"dtype": "F32", "shape": list(array.shape), "data": array.tobytes()}


def _serialized(tensors: _Tensors) -> bytes:
    """The safetensors file of `tensors`: the length of a JSON header, that header, and the data.

    The library writes only the arrays of numpy or torch. A user's agent may have a dtype that numpy
    lacks, such as bfloat16, and reading a run must not load torch.
    """
    header, start = {}, 0
    for name, tensor in tensors.items():
        end = start + len(tensor["data"])
        header[name] = {
            "dtype": tensor["dtype"],
            "shape": tensor["shape"],
            "data_offsets": [start, end],
        }
        start = end
    text = json.dumps(header).encode()
    data = (tensor["data"] for tensor in tensors.values())
    return b"".join([len(text).to_bytes(8, "little"), text, *data])
