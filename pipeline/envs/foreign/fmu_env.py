"""The environment `FILE.fmu`: a model from Simulink, Modelica or another tool that exports FMI."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from replayflow.pipeline.envs.foreign.expressions import Formula
from replayflow.pipeline.envs.foreign.fmu_file import TIME, FmuFile, Variable
from replayflow.pipeline.envs.foreign.fmu_instance import FmuCallError, FmuInstance
from replayflow.pipeline.envs.foreign.fmu_task import FmuInput, FmuTask
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.legends import named

SOLVER_FAILURE = "solver_failure"
"""The key in `info` that is 1 at a step that has failed, under `failure_reward`."""
_LARGEST_OUTPUT = float(np.finfo(np.float32).max)


class FmuEnv(gymnasium.Env[Any, Any]):
    """One instance of an FMU, with the task that `env.kwargs` describe.

    The observation is one Box of the outputs. The action is one Box if all inputs are real, the
    input's own space if there is only one, and otherwise a Dict of their spaces by name.
    """

    def __init__(self, file: FmuFile, kwargs: dict[str, Any]) -> None:
        self._file, self._task = file, (task := FmuTask.of(kwargs, file))
        self._inputs = [_controllable(file, one.name) for one in task.inputs]
        if not self._inputs:
            raise InputError("env.kwargs.inputs is empty, so a policy would control nothing.")
        if len(set(self._inputs)) < len(self._inputs):
            raise InputError("env.kwargs.inputs names a variable twice.")
        self._ranges = {_startable(file, name, ends): ends for name, ends in task.start.items()}
        known = [*file.variables, TIME]
        self._reward = Formula(task.reward, known, "env.kwargs.reward")
        self._terminated = Formula(task.terminated or "0", known, "env.kwargs.terminated")
        self._info = {k: Formula(v, known, f"env.kwargs.info.{k}") for k, v in task.info.items()}
        formulas = (self._reward, self._terminated, *self._info.values())
        needed = dict.fromkeys([*task.outputs, *(name for one in formulas for name in one.names)])
        self._read = [
            file.variable(name, "env.kwargs.outputs")
            for name in needed
            if name != TIME or TIME in file.variables
        ]
        names = [one for name in task.outputs for one in self._element_names(name)]
        self.observation_space = named(spaces.Box(-np.inf, np.inf, (len(names),)), names)
        self.action_space = self._action_space()
        self._instance = FmuInstance(file)
        self._start_time, self._steps = file.experiment("startTime") or 0.0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, rng = 0, self.np_random
        # They are drawn in the FMU's order, so that the order of the settings changes no episode.
        self._start: dict[Variable, Any] = {
            one: rng.integers(int(low), int(high) + 1, one.size)
            if one.is_whole
            else rng.uniform(low, high, one.size)
            for one, (low, high) in sorted(self._ranges.items(), key=lambda pair: pair[0].reference)
        }
        try:
            self._instance.begin(self._start_time, self._start)
            self._observe()
        except FmuCallError as error:
            raise InputError(
                f"{self._file.path.name} cannot start from {_listed(self._start)}: {error}"
            ) from None
        return self._obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        inputs, time = self._inputs_of(action), self._time
        self._steps += 1
        try:
            has_ended = self._instance.step(time, self._time - time, inputs)
            values = self._observe()
        except FmuCallError as error:
            if self._task.failure_reward is None or error.is_fatal:
                raise self._failure(error, time, inputs) from None
            info = {SOLVER_FAILURE: 1.0, "done_reason": "failure"}
            return self._obs, self._task.failure_reward, True, False, info
        terminated = has_ended or bool(self._terminated(values))
        numbers = {name: formula(values) for name, formula in self._info.items()}
        return self._obs, self._reward(values), terminated, False, numbers

    def close(self) -> None:
        self._instance.close()

    @property
    def _time(self) -> float:
        """The simulated time. It is no running sum, in which rounding errors would add up."""
        return self._start_time + self._steps * self._task.step

    def _observe(self) -> dict[str, Any]:
        """Returns the values of the variables that are needed, and keeps the observation."""
        values = {TIME: self._time} | self._instance.read(self._read)
        for name, value in values.items():
            if not all(abs(one) <= _LARGEST_OUTPUT for one in _elements(value)):
                raise FmuCallError(f"its {name} is {value}.")
        outputs = [one for name in self._task.outputs for one in _elements(values[name])]
        self._obs = np.array(outputs, np.float32)
        return values

    def _element_names(self, name: str) -> list[str]:
        variable = self._file.variables.get(name)
        unit = f" in {variable.unit}" if variable and variable.unit else ""
        is_array = variable is not None and variable.is_array
        places = [f"[{i}]" for i in range(variable.size)] if variable and is_array else [""]
        return [name + place + unit for place in places]

    def _action_space(self) -> spaces.Space[Any]:
        each = {
            one.name: _space_of(one, given, self._element_names(one.name))
            for one, given in zip(self._inputs, self._task.inputs, strict=True)
        }
        if len(each) == 1:
            return each.popitem()[1]
        boxes = [space for space in each.values() if isinstance(space, spaces.Box)]
        if len(boxes) < len(each):
            return spaces.Dict(list(each.items()))
        low, high = np.hstack([(box.low, box.high) for box in boxes])
        names = [name for one in self._inputs for name in self._element_names(one.name)]
        return named(spaces.Box(low, high), names)

    def _inputs_of(self, action: Any) -> dict[Variable, Any]:
        if isinstance(self.action_space, spaces.Dict):
            return {one: np.ravel(action[one.name]).tolist() for one in self._inputs}
        numbers = iter(np.ravel(action).tolist())
        return {one: [next(numbers) for _ in range(one.size)] for one in self._inputs}

    def _failure(self, error: FmuCallError, time: float, inputs: dict[Variable, Any]) -> InputError:
        remedy = (
            "Shorten env.kwargs.step, narrow the inputs' bounds, or end episodes earlier with "
            "env.kwargs.terminated. With env.kwargs.failure_reward, such a step ends only its "
            "episode, at that reward."
        )
        return InputError(
            f"{self._file.path.name} failed in the step from {time:g} s, with {_listed(inputs)}, "
            f"in an episode that began from {_listed(self._start)}: {error}\n"
            + ("It has said that it cannot go on." if error.is_fatal else remedy)
        )


def _controllable(file: FmuFile, name: str) -> Variable:
    variable = file.variable(name, "env.kwargs.inputs")
    if not (variable.causality == "input" or variable.is_tunable):
        raise InputError(
            f"env.kwargs.inputs: {name!r} has the causality {variable.causality}. Only an input or "
            "a tunable parameter can be set during a simulation."
        )
    return variable


def _startable(file: FmuFile, name: str, ends: tuple[float, float]) -> Variable:
    variable = file.variable(name, "env.kwargs.start")
    if not variable.has_start:
        raise InputError(
            f"env.kwargs.start: the FMU calculates {name!r} itself, or holds it constant. Set the "
            "parameter that it follows from."
        )
    _check_range(variable, *ends, f"env.kwargs.start.{name}")
    return variable


def _space_of(variable: Variable, given: FmuInput, names: list[str]) -> spaces.Space[Any]:
    """The space of one input, within the bounds that are given, or else the FMU's."""
    low = variable.low if given.low is None else given.low
    high = variable.high if given.high is None else given.high
    if low is None or high is None:
        raise InputError(f"env.kwargs.inputs: give {variable.name!r} a low and a high.")
    _check_range(variable, low, high, f"env.kwargs.inputs: {variable.name}")
    if not variable.is_whole:
        # Rounding to float32 must not carry an action past a bound, which the FMU may enforce.
        ends = np.array([low, high], np.float32)
        ends = np.where(
            [ends[0].item() < low, ends[1].item() > high], np.nextafter(ends, ends[::-1]), ends
        )
        return named(spaces.Box(ends[0], ends[1], (variable.size,)), names)
    count, start = int(high - low) + 1, int(low)
    if variable.is_array:
        return spaces.MultiDiscrete([count] * variable.size, start=[start] * variable.size)
    return spaces.Discrete(count, start=start)


def _check_range(variable: Variable, low: float, high: float, setting: str) -> None:
    least = -math.inf if variable.low is None else variable.low
    most = math.inf if variable.high is None else variable.high
    if not least <= low <= high <= most or (variable.is_whole and (low % 1 or high % 1)):
        kind = "whole numbers" if variable.is_whole else "numbers"
        raise InputError(
            f"{setting} ranges from {low:g} to {high:g}; expected {kind} in rising order, within "
            f"{least:g} to {most:g}."
        )


def _elements(value: float | list[float]) -> list[float]:
    return value if isinstance(value, list) else [value]


def _listed(values: dict[Variable, Any]) -> str:
    pairs = (f"{one.name} = {' '.join(f'{n:.12g}' for n in each)}" for one, each in values.items())
    return ", ".join(pairs) or "its default values"
