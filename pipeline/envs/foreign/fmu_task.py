"""The `env.kwargs` that make a task of an FMU, and a first draft of them for `check-env`."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from replayflow.pipeline.config.values import AS_LIST, Number, Positive, by_dotted_name
from replayflow.pipeline.envs.foreign.fmu_file import FmuFile, Variable
from replayflow.pipeline.errors import InputError, suggestion

_STEPS_IN_DRAFT = 200
_MOST_OUTPUTS_IN_DRAFT = 32

Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Range = Annotated[
    tuple[Number, Number],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value, value]),
]


class FmuInput(BaseModel):
    """A variable that the action sets. A bound that is left out is the FMU's own."""

    model_config = ConfigDict(extra="forbid")

    name: Text
    low: Number | None = None
    high: Number | None = None


class FmuTask(BaseModel):
    """What the agent controls and sees in an FMU, and what it is rewarded for."""

    model_config = ConfigDict(extra="forbid")

    step: Positive
    """The simulated seconds for which an action holds."""
    inputs: list[FmuInput]
    outputs: Annotated[list[Text], Field(min_length=1), AS_LIST]
    """The variables that make up the observation, in its order."""
    reward: Text
    terminated: Text | None = None
    info: dict[str, Text] = {}
    """Formulas over the variables after a step."""
    start: Annotated[dict[str, Range], BeforeValidator(by_dotted_name)] = {}
    """The range from which each episode draws a variable's starting value, or that one value."""
    failure_reward: Number | None = None
    """The reward of a step in which the solver fails, which ends the episode. Unset: the run."""

    @classmethod
    def of(cls, kwargs: dict[str, Any], file: FmuFile) -> Self:
        """Reads `env.kwargs`, and names the first setting that is wrong or missing."""
        advice = f"`replayflow check-env {file.path.name}` prints settings to start from."
        for key in kwargs.keys() - cls.model_fields.keys():
            raise InputError(
                f"env.kwargs.{key} is no setting of an FMU.{suggestion(key, cls.model_fields)} "
                f"A parameter goes into env.kwargs.start. {advice}"
            )
        try:
            return cls.model_validate(kwargs)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, ("env.kwargs", *first["loc"])))
            problem = "is missing" if first["type"] == "missing" else f"is wrong: {first['msg']}"
            raise InputError(f"{key} {problem}. {advice}") from None


def draft_settings(file: FmuFile, reference: str) -> str:
    """A settings file in TOML, with a comment wherever it has had to guess."""
    variables = list(file.variables.values())
    inputs = [one for one in variables if one.causality == "input"]
    inputs = inputs or [one for one in variables if one.is_tunable]
    outputs = [one for one in variables if one.causality == "output"]
    outputs = outputs or variables[:_MOST_OUTPUTS_IN_DRAFT]
    seconds = (file.experiment("stopTime") or 0) - (file.experiment("startTime") or 0)
    step = file.experiment("stepSize") or (seconds / _STEPS_IN_DRAFT if seconds > 0 else 1)
    first = outputs[0] if outputs else None
    reward = f"-abs({_in_formula(first)})" if first else "0"
    lines = [
        "[env]",
        f"id = {_quoted(reference)}",
        f"max_episode_steps = {round(seconds / step) if seconds >= step else _STEPS_IN_DRAFT}",
        "",
        "[env.kwargs]",
        f"step = {step!r}  # The simulated seconds for which an action holds.",
        "inputs = [" + ("" if inputs else "  # CHANGE: it declares no input, so nothing can act."),
        *map(_input_line, inputs),
        "]",
        f"outputs = [{', '.join(_quoted(one.name) for one in outputs)}]",
        f"reward = {_quoted(reward)}  # CHANGE: a formula over any of the variables.",
        '# terminated = "FORMULA"  # The episode ends when this holds.',
        "# failure_reward = -100  # With this, a failed solver step ends only its episode.",
        "",
        "[env.kwargs.start]  # A value, or [low, high] to draw one for each episode.",
        *(
            f"# {_quoted(one.name)} = {one.start}"
            for one in variables
            if one.has_start and one not in inputs and not one.is_array
        ),
    ]
    return "\n".join(lines)


def _input_line(variable: Variable) -> str:
    low = variable.low if variable.low is not None else min(variable.high or 0, 0) - 1
    high = variable.high if variable.high is not None else max(low, 0) + 1
    is_guess = None in (variable.low, variable.high)
    remark = "  # CHANGE: the FMU does not declare these bounds." if is_guess else ""
    return f"    {{ name = {_quoted(variable.name)}, low = {low!r}, high = {high!r} }},{remark}"


def _in_formula(variable: Variable) -> str:
    is_plain = all(word.isidentifier() for word in variable.name.split("."))
    return (variable.name if is_plain else repr(variable.name)) + "[0]" * variable.is_array


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
