"""The greedy policy as a file that runs without replayflow: `.pt2` or `.onnx`."""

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

from pipeline.agents.formats import check_policy_file, description_of
from pipeline.agents.model import Model, example_inputs
from pipeline.envs.spaces import Observations, Spaces
from pipeline.envs.usercode import blame
from pipeline.errors import InputError
from pipeline.store.files import replacing

_DESCRIPTION_FORMAT = 1


class _ByKey(nn.Module):
    """Takes one tensor, or a dict of them by input name if there are several."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self._names = model, input_names(model.spaces)

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor | dict[str, Tensor]:
        given = obs if isinstance(obs, dict) else {"obs": obs}
        named = self.model.forward({part: given[name] for part, name in self._names.items()})
        return named.get("action", named)


def input_names(spaces: Spaces) -> dict[str, str]:
    """The export's name for each part: its observation key, or `obs` if there are no keys."""
    return {part.name: part.name.removeprefix("obs.") for part in spaces.inputs}


def _output_names(spaces: Spaces) -> list[str]:
    """ONNX allows no output the name of an input."""
    taken = input_names(spaces).values()
    return [f"next_{p.name}" if p.name in taken else p.name for p in spaces.actions.parts]


def export_policy(model: Model, path: Path, origin: Mapping[str, Any] | None = None) -> Path:
    """Replaces `path` in one step. Returns the JSON file beside it, which describes it."""
    check_policy_file(path)
    example = example_inputs(model.spaces, 2)
    argument = _argument(model.spaces, example)
    batch = {0: torch.export.Dim("batch")}
    shapes = dict.fromkeys(argument, batch) if isinstance(argument, dict) else batch
    described = description_of(path)
    with replacing(described) as description, replacing(path) as draft, _quietly():
        try:
            program = torch.export.export(
                _ByKey(model).eval(), (argument,), dynamic_shapes=(shapes,)
            )
        except Exception as error:
            raise InputError(f"torch.export cannot trace this agent: {blame(error)}") from error
        if path.suffix.lower() == ".pt2":
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # It holds this machine's paths.
            torch.export.save(program, draft)
        else:
            names = list(input_names(model.spaces).values())
            converted: Any = torch.onnx.export(
                program,
                input_names=names,
                output_names=_output_names(model.spaces),
                verbose=False,
            )
            for operation in converted.model.graph.all_nodes():
                operation.metadata_props.clear()  # Notes for debugging, with those paths again.
            converted.save(draft, external_data=False)
        first = {name: values[:1] for name, values in example.items()}
        about = _describe(model, first) | {"origin": origin}
        description.write_text(json.dumps(about, indent=1) + "\n")
    return described


class ExportedPolicy:
    """Acts with an exported file."""

    def __init__(self, path: Path, spaces: Spaces) -> None:
        self._spaces, self._is_onnx = spaces, path.suffix.lower() == ".onnx"
        try:
            with _quietly():
                self._program: Any = (
                    _onnx_session(path) if self._is_onnx else torch.export.load(path).module()
                )
            named = spaces.actions.flatten(self.act(example_inputs(spaces, 2)))
        except Exception as error:
            raise InputError(
                f"{path} is not a policy for this environment: {blame(error)[:300]}"
            ) from None
        for part in spaces.actions.parts:
            if (shape := named[part.name].shape[1:]) != part.shape:
                raise InputError(f"{path} gives actions of shape {shape}; expected {part.shape}.")

    def act(self, obs: Observations) -> Any:
        actions = self._spaces.actions
        if self._is_onnx:
            feed = {name: obs[part] for part, name in input_names(self._spaces).items()}
            outputs = self._program.run(_output_names(self._spaces), feed)
        else:
            with torch.no_grad():
                given = self._program(_argument(self._spaces, obs))
            named = given if isinstance(given, dict) else {"action": given}
            outputs = [named[part.name].numpy() for part in actions.parts]
        pairs = zip(actions.parts, outputs, strict=True)
        return actions.nest({part.name: np.asarray(values, part.dtype) for part, values in pairs})


def _argument(spaces: Spaces, obs: Observations) -> Tensor | dict[str, Tensor]:
    tensors = {name: torch.from_numpy(obs[part]) for part, name in input_names(spaces).items()}
    return tensors["obs"] if list(tensors) == ["obs"] else tensors


def _describe(model: Model, example: Observations) -> dict[str, Any]:
    names, actions = input_names(model.spaces), model.spaces.actions
    outputs = [
        {"name": name, "shape": ["batch", *part.shape], "dtype": part.export_dtype}
        for name, part in zip(_output_names(model.spaces), actions.parts, strict=True)
    ]
    answer = {name: values.tolist() for name, values in actions.flatten(model.act(example)).items()}
    return {
        "format": _DESCRIPTION_FORMAT,
        "torch": torch.__version__,
        "inputs": {
            names[part.name]: {"shape": ["batch", *part.shape], "dtype": part.dtype}
            for part in model.spaces.inputs
        },
        **({"output": outputs[0]} if "action" in answer else {"outputs": outputs}),
        "example": {
            "inputs": {names[part]: values.tolist() for part, values in example.items()},
            "output": answer.get("action", answer),
        },
    }


def _onnx_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn about torch's own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
