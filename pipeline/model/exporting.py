"""Writes the greedy policy as a `.pt2` or `.onnx` file that runs alone, and acts with one."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.formats import check_policy_file, description_of
from replayflow.pipeline.model.model import Model, example_inputs
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.recurrent_state import (
    NEXT_STATE,
    STATE,
    State,
    action_codes,
    after_action,
)
from replayflow.pipeline.spaces.actions import ContinuousPart
from replayflow.pipeline.spaces.sets import is_member
from replayflow.pipeline.spaces.spaces import Observations, Spaces
from replayflow.pipeline.store.files import replacing
from replayflow.pipeline.usercode.loading import blame

_DESCRIPTION_FORMAT = 1
SLOTS = ".mask"
"""Added to the name of a set, it names the input that marks the slots which hold its members."""
_PROBES = 64
_PROBE_SCALES = (0.1, 1, 10, 1000)


class _GreedyPolicy(nn.Module):
    """The module that is exported, from raw observations to the environment's greedy actions.

    It takes one tensor, or a dict of them by input name if there are several, and returns its
    outputs likewise. With memory, the recurrent state is one more input and one more output.
    """

    def __init__(self, networks: Networks, names: Mapping[str, str]) -> None:
        super().__init__()
        self.model, self._actions, self._names = networks, networks.spaces.actions, names

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor | dict[str, Tensor]:
        given = obs if isinstance(obs, dict) else {"obs": obs}
        raw = {part: given[name] for part, name in self._names.items()}
        for part in self.model.spaces.sets:
            mask = raw[part.name + SLOTS].unsqueeze(2)
            members = raw[part.name].reshape(-1, part.slots, part.width - 1)
            members = torch.where(mask, members.to(getattr(torch, part.dtype)), 0)
            raw[part.name] = torch.cat([mask.to(members.dtype), members], dim=2)
        seen = self.model.preprocess(raw)
        if self.model.memory is None:
            named = self._for_env(self.model.agent(seen))
        else:
            features, state = self.model.memory(seen, raw[STATE])
            vectors = self.model.agent(seen._replace(parts={"obs": features}))
            named = self._for_env(vectors)
            named[NEXT_STATE] = self._after_action(state, vectors, named)
        return named["action"] if list(named) == ["action"] else named

    def _for_env(self, vectors: Tensor) -> dict[str, Tensor]:
        """The parts of the environment's actions, in the dtypes that exports have."""
        named, parts = self._actions.scale(vectors, torch), self._actions.parts
        return {part.name: named[part.name].to(getattr(torch, part.export_dtype)) for part in parts}

    def _after_action(self, state: Tensor, vectors: Tensor, named: dict[str, Tensor]) -> Tensor:
        """`state` with the action's code. As in a stored row, the action is the rounded one."""
        actions = self._actions
        continuous = [
            part.normalized(named[part.name].reshape(-1, part.width), torch)
            for part in actions.parts
            if isinstance(part, ContinuousPart)
        ]
        if continuous:
            vectors = torch.cat([*continuous, vectors[:, actions.continuous_size :]], dim=1)
        codes = action_codes(actions, vectors, torch)
        return torch.cat([state[:, : -codes.shape[1]], codes], dim=1)


def input_names(spaces: Spaces, recurrent: bool = False) -> dict[str, str]:
    """The name of the export's input for each part: its key, or `obs` if the space has no keys.

    A key that would clash with the names of the recurrent state stays `obs.KEY`.
    """
    parts = [*(part.name for part in spaces.inputs), *(part.name + SLOTS for part in spaces.sets)]
    names = {part: part.removeprefix("obs.") for part in parts}
    if not recurrent:
        return names
    clashing = {part: part for part, name in names.items() if name in (STATE, NEXT_STATE)}
    return names | clashing | {STATE: STATE}


def _output_names(spaces: Spaces, recurrent: bool) -> list[str]:
    """The names of the outputs. One that an input has gets `next_` before it, as ONNX requires."""
    taken = input_names(spaces, recurrent).values()
    names = [f"next_{p.name}" if p.name in taken else p.name for p in spaces.actions.parts]
    return [*names, NEXT_STATE] if recurrent else names


def export_policy(model: Model, path: Path, origin: Mapping[str, Any] | None = None) -> Path:
    """Writes the policy to `path`, which is replaced in one step.

    Returns the JSON file beside it, which describes its inputs, its outputs and its `origin`.
    """
    check_policy_file(path)
    example = example_inputs(model.spaces, 2)
    if model.state_width:
        example[STATE] = np.zeros((2, model.state_width), np.float32)
    names = input_names(model.spaces, STATE in example)
    argument = _argument(_inputs(model.spaces, example))
    batch = {0: torch.export.Dim("batch")}
    shapes = dict.fromkeys(argument, batch) if isinstance(argument, dict) else batch
    described = description_of(path)
    with replacing(described) as description, replacing(path) as draft, _quietly():
        try:
            program = torch.export.export(
                _GreedyPolicy(model.networks, names).eval(), (argument,), dynamic_shapes=(shapes,)
            )
        except Exception as error:
            raise InputError(f"torch.export cannot trace this agent: {blame(error)}") from error
        if path.suffix.lower() == ".pt2":
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # It holds this machine's paths.
            torch.export.save(program, draft)
        else:
            converted: Any = torch.onnx.export(
                program,
                input_names=list(names.values()),
                output_names=_output_names(model.spaces, STATE in example),
                verbose=False,
            )
            for operation in converted.model.graph.all_nodes():
                operation.metadata_props.clear()  # These hold such paths too.
            converted.save(draft, external_data=False)
        first = {name: values[:1] for name, values in example.items()}
        about = _describe(model, first) | {"file": path.name, "origin": origin}
        description.write_text(json.dumps(about, indent=1) + "\n")
    return described


class ExportedPolicy:
    """Acts with an exported file, as a `Model` would. It refuses one that does not fit `spaces`."""

    def __init__(self, path: Path, spaces: Spaces) -> None:
        self._spaces, self._is_onnx = spaces, path.suffix.lower() == ".onnx"
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        try:
            with _quietly():
                self._program, self._state_width = (_load_onnx if self._is_onnx else _load)(path)
            named = spaces.actions.flatten(self.act(self.recall(_varied_inputs(spaces), None)[0]))
        except Exception as error:
            size = f"With an env.max_set_size of {spaces.sets[0].slots}, " if spaces.sets else ""
            raise InputError(
                f"{size}{path} is not a policy for this environment: {blame(error)[:300]}"
            ) from None
        for part in spaces.actions.parts:
            if (shape := named[part.name].shape[1:]) != part.shape:
                raise InputError(f"{path} gives actions of shape {shape}; expected {part.shape}.")
        for action in spaces.actions.discrete_parts:
            values, (low, high) = named[action.name], action.bounds()
            if (outside := (values < low) | (values > high)).any():
                raise InputError(
                    f"{path} is not a policy for this environment: it gives {action.name} "
                    f"{values[outside][0]}, and the choices are {low} to {high}."
                )

    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State | None]:
        """Returns what `act` takes, and the export's next state, or None if it has no memory."""
        if not self._state_width:
            return obs, None
        if state is None:
            state = np.zeros((len(next(iter(obs.values()))), self._state_width), np.float32)
        return obs | {STATE: state}, self._run(obs | {STATE: state})[-1]

    def act(self, obs: Observations) -> Any:
        """Returns the environment's greedy actions."""
        actions = self._spaces.actions
        pairs = zip(actions.parts, self._run(obs), strict=False)
        return actions.nest({part.name: np.asarray(values, part.dtype) for part, values in pairs})

    def _run(self, obs: Observations) -> list[Any]:
        """Runs the file, and returns the parts of the action, then the next state if it has one."""
        spaces, recurrent = self._spaces, self._state_width > 0
        inputs = _inputs(spaces, obs)
        if self._is_onnx:
            return list(self._program.run(_output_names(spaces, recurrent), inputs))
        with torch.no_grad():
            given = self._program(_argument(inputs))
        named = given if isinstance(given, dict) else {"action": given}
        wanted = [part.name for part in spaces.actions.parts] + [NEXT_STATE] * recurrent
        return [named[name].numpy() for name in wanted]


def _varied_inputs(spaces: Spaces) -> Observations:
    """Observations of many sizes. An export does not list its choices, so these bring them out."""
    obs, rng = example_inputs(spaces, _PROBES), np.random.default_rng(0)
    for part in spaces.inputs:
        if np.dtype(part.dtype).kind == "f" and part not in spaces.mask_parts:
            scales = rng.choice(_PROBE_SCALES, (_PROBES, *[1] * len(part.shape)))
            obs[part.name] = (scales * rng.normal(size=obs[part.name].shape)).astype(part.dtype)
    return obs


def padded_inputs(spaces: Spaces, obs: Observations) -> Observations:
    """`obs` with each set as two arrays: its padded members, and the mask of their slots."""
    arrays = dict(obs)
    for part in spaces.sets:
        members = obs[part.name][..., 1:].reshape(-1, part.slots, *part.member_shape)
        arrays[part.name] = members.astype(part.member_dtype, "C")
        arrays[part.name + SLOTS] = is_member(obs[part.name])
    return arrays


def _inputs(spaces: Spaces, obs: Observations) -> Observations:
    """The export's inputs by name."""
    arrays = padded_inputs(spaces, obs)
    return {name: arrays[part] for part, name in input_names(spaces, STATE in obs).items()}


def _argument(inputs: Observations) -> Tensor | dict[str, Tensor]:
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    return tensors["obs"] if list(tensors) == ["obs"] else tensors


def _describe(model: Model, example: Observations) -> dict[str, Any]:
    """The export's inputs and outputs, with the model's answer to one `example` for a check."""
    actions, recurrent = model.spaces.actions, STATE in example
    inputs = _inputs(model.spaces, example)
    recalled, state = model.recall(example, None)
    answer = actions.flatten(model.act(recalled))
    dtypes = [part.export_dtype for part in actions.parts]
    if state is not None:
        answer[NEXT_STATE] = after_action(state, actions, answer)
        dtypes.append("float32")
    described = zip(_output_names(model.spaces, recurrent), answer.values(), dtypes, strict=True)
    outputs = [
        {"name": name, "shape": ["batch", *values.shape[1:]], "dtype": dtype}
        for name, values, dtype in described
    ]
    listed = {name: values.tolist() for name, values in answer.items()}
    is_single = list(answer) == ["action"]
    return {
        "format": _DESCRIPTION_FORMAT,
        "torch": torch.__version__,
        "inputs": {
            name: {"shape": ["batch", *values.shape[1:]], "dtype": values.dtype.name}
            for name, values in inputs.items()
        },
        **({"output": outputs[0]} if is_single else {"outputs": outputs}),
        "example": {
            "inputs": {name: values.tolist() for name, values in inputs.items()},
            "output": listed["action"] if is_single else listed,
        },
    }


def _load(path: Path) -> tuple[Any, int]:
    """Loads a `.pt2` file, and returns its module and the width of its recurrent state."""
    program = torch.export.load(path)
    module, ((example,), _) = program.module(), program.example_inputs
    outputs = module(example)
    is_recurrent = isinstance(outputs, dict) and NEXT_STATE in outputs
    return module, example[STATE].shape[1] if is_recurrent else 0


def _load_onnx(path: Path) -> tuple[Any, int]:
    """Loads an `.onnx` file, and returns its session and the width of its recurrent state."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    shapes = {one.name: one.shape for one in session.get_outputs()}
    return session, shapes.get(NEXT_STATE, (0, 0))[1]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporters' warnings about torch's internals, which are of no use to a user."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
