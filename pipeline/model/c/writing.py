"""Writes a policy as `STEM.c` and `STEM.h`, with examples for a self-test."""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.c.code import DTYPES, initializer
from replayflow.pipeline.model.c.policy import translate
from replayflow.pipeline.model.c.signature import Parameter, parameters_of
from replayflow.pipeline.model.exporting import padded_inputs
from replayflow.pipeline.model.formats import C_MARK, check_c_file, header_of
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.model.recurrent_state import after_action
from replayflow.pipeline.spaces.actions import ContinuousPart
from replayflow.pipeline.spaces.legends import Legend
from replayflow.pipeline.spaces.observations import CategoricalPart
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart
from replayflow.pipeline.spaces.spaces import Observations
from replayflow.pipeline.store.files import replacing

_EXAMPLES = 8
_SLACK = 1e-4
"""The share of its range by which a continuous action may differ in the self-test, since another
processor and another libm round otherwise."""


def check_translatable(config: Config) -> None:
    """Refuses the settings that put the user's own Python into the policy."""
    own = {"agent.kind": not config.agent.is_built_in, "agent.network": config.agent.network}
    for key in filter(own.get, own):
        raise InputError(
            f"The export in C takes only the built-in agents and encoder, and this run's {key} is "
            f"{config.get(key)}. Export it as .onnx or .pt2."
        )


def export_c(
    model: Model, path: Path, legends: Mapping[str, Legend], origin: Mapping[str, Any]
) -> Path:
    """Writes the policy to `path`, and returns its header, which documents it and its `origin`."""
    check_c_file(path)
    by_key = parameters_of(model.networks, legends)
    parameters, header = list(by_key.values()), header_of(path)
    prefix = re.sub(r"\W", "_", path.stem)
    examples = _examples(model, by_key)
    values = {
        "mark": C_MARK,
        "origin": origin,
        "header": header.name,
        "prefix": prefix,
        "macro": prefix.upper(),
        "parameters": parameters,
        "declaration": _declaration(f"void {prefix}_act(", parameters),
        "code": translate(model.networks, by_key),
        "examples": _EXAMPLES,
        "stored": {key: initializer(examples[key], by_key[key].ctype) for key in examples},
        "slack": {
            part.name: initializer(_slack(part), "float") for part in model.spaces.actions.parts
        },
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = quoted
    with replacing(header) as header_draft, replacing(path) as source_draft:
        for draft, name in ((header_draft, "policy.h.jinja"), (source_draft, "policy.c.jinja")):
            draft.write_text(templates.get_template(name).render(values), encoding="utf-8")
    return header


def quoted(value: Any) -> str:
    """`value` as JSON that stays inside a C comment, on one line, and shows all its characters."""
    text = json.dumps(value, ensure_ascii=False)
    text = "".join(one if one.isprintable() else json.dumps(one)[1:-1] for one in text)
    # These would end the comment, begin another, or make a trigraph.
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", text)


def _declaration(head: str, parameters: list[Parameter]) -> str:
    # Each is wrapped as one word, with a placeholder for its spaces.
    words = ", ".join(f"{'const~' * one.is_input}{one.ctype}~*{one.name}" for one in parameters)
    lines = textwrap.fill(
        f"{words})", 98, initial_indent=head, subsequent_indent="    ", break_long_words=False
    )
    return lines.replace("~", " ")


def _slack(part: Any) -> Any:
    if isinstance(part, ContinuousPart) and not part.rounded:
        low, high = np.array([part.low, part.high])
        return _SLACK * (high - low) + np.spacing(np.abs([low, high]).max(axis=0).astype("f"))
    return np.zeros(part.width)


def _examples(model: Model, parameters: Mapping[str, Parameter]) -> Observations:
    """The inputs of one made-up episode and the model's actions in it, by key.

    They are drawn around the statistics of training, so the file holds no recorded step.
    """
    spaces, rng = model.spaces, np.random.default_rng(0)
    obs = {p.name: _typical(model, p, parameters[p.name].ctype, rng) for p in spaces.inputs}
    state, answers = None, []
    for step in range(_EXAMPLES):
        recalled, state = model.recall({name: one[[step]] for name, one in obs.items()}, state)
        answers.append(spaces.actions.flatten(model.act(recalled)))
        state = None if state is None else after_action(state, spaces.actions, answers[-1])
    actions = {name: np.concatenate([one[name] for one in answers]) for name in answers[0]}
    return padded_inputs(spaces, obs) | actions


def _typical(model: Model, part: Part, ctype: str, rng: np.random.Generator) -> Any:
    """A batch of the part's values, which its C type holds exactly."""
    shape = (_EXAMPLES, *part.shape)
    if part in model.spaces.mask_parts:
        return np.ones(shape, part.dtype)
    if isinstance(part, CategoricalPart):
        low, high = np.reshape(part.allowed_values, (2, *part.shape))
        return rng.integers(low, high + 1, shape).astype(part.dtype)
    if part.is_image:
        return part.example(_EXAMPLES, rng)
    values = rng.integers(2, size=shape).astype(np.float64)
    numbers = values[..., 1:] if isinstance(part, SetPart) else values
    if (step := model.networks.preprocess.standardized.get(part.name)) is not None:
        numbers[...] = rng.normal(step.mean.numpy(), step.deviation.numpy(), numbers.shape)
    if isinstance(part, SetPart):
        numbers[...] = numbers.astype(part.member_dtype) * values[..., :1]
    return values.astype(part.dtype).astype(DTYPES[ctype]).astype(part.dtype)
