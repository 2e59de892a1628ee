"""Calls the user's own function or class for actions, and checks what it answers."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from replayflow.pipeline.envs.stepping import Watchdog
from replayflow.pipeline.envs.steps import Seat
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Actions, DiscretePart, Named
from replayflow.pipeline.spaces.arrays import as_array, checked_array, refuse_where
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import blame, load_object, parameters_of, users_traceback

Inputs = tuple[Any, Any]
"""An observation as the simulator gives it, and the info that came with it."""


class UsersPolicy:
    """The policy that a reference names.

    A function serves all seats. Of a class, or of any other callable object, each seat has one of
    its own, whose `reset()` is called at each episode's start if it has one. The object is called,
    or else its `act` is. It gets the observation, and `info` if it names that argument.
    """

    def __init__(self, reference: str, watchdog: Watchdog = nullcontext) -> None:
        self.reference, self._watchdog = reference, watchdog
        self.target = load_object(reference)
        self._objects: dict[Seat, Any] = {}
        self._beginning: set[Seat] = set()
        """The seats that have yet to be asked in their present episode."""
        with self._blaming():
            self._spares = [self._new_object()]
        if not callable(call := _call_of(self._spares[0])):
            raise InputError(
                f"{reference} is no policy. Expected a function of the observation, or a class "
                "whose objects can be called with one."
            )
        self.takes_info = "info" in parameters_of(call)

    def begin(self, seats: Sequence[Seat], folder: WorkingFolder | None = None) -> None:
        """Gets ready for a new episode in each of `seats`."""
        self._beginning.update(seats)
        with self._blaming(folder):
            for seat in seats:
                if seat not in self._objects:
                    self._objects[seat] = self._spares.pop() if self._spares else self._new_object()

    def act(
        self,
        seats: Sequence[Seat],
        inputs: Sequence[Inputs],
        actions: Actions,
        folder: WorkingFolder | None = None,
    ) -> Named:
        """Returns the checked action of each seat, as a batch. The user's code runs in `folder`."""
        with self._blaming(folder):
            for seat in filter(self._beginning.__contains__, seats):
                _reset(self._objects[seat])
            self._beginning.difference_update(seats)
            given = list(map(self._answer, seats, inputs))
        return self._checked(given, actions)

    def _new_object(self) -> Any:
        # A copy of a function is the function itself, and that of a method has a new object.
        return self.target() if isinstance(self.target, type) else copy.deepcopy(self.target)

    def _answer(self, seat: Seat, inputs: Inputs) -> Any:
        call, (obs, info) = _call_of(self._objects[seat]), inputs
        with self._watchdog():
            action = call(obs, info=info) if self.takes_info else call(obs)
        # The rule may fill the same array again for the next instance.
        return action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)

    def _checked(self, given: Sequence[Any], actions: Actions) -> Named:
        """Stacks actions part by part. It refuses a wrong size, a NaN or an unknown choice."""
        named, stacked = [actions.flatten(action, self.reference) for action in given], {}
        for part in actions.parts:
            what = f"{self.reference}: {part.name}"
            rows = [_of_shape(one[part.name], part.shape, what) for one in named]
            values = checked_array(rows, (len(rows), *part.shape), part.dtype, what)
            if isinstance(part, DiscretePart):
                low, high = part.bounds()
                outside = (values < low) | (values > high)
                refuse_where(outside, values, None, what, f"a choice from {low} to {high}")
            stacked[part.name] = values
        return stacked

    @contextmanager
    def _blaming(self, folder: WorkingFolder | None = None) -> Iterator[None]:
        """Runs the user's code in the simulator's folder, and names the rule in its errors."""
        try:
            with folder or nullcontext():
                yield
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self.reference} failed: {blame(error)}{users_traceback(error)}"
            ) from error


def _call_of(target: Any) -> Callable[..., Any]:
    call: Callable[..., Any] = target if callable(target) else getattr(target, "act", target)
    return call


def _reset(target: Any) -> None:
    """Calls `reset()` of a rule's object, or of the object whose method it is, if there is one."""
    owner = target.__self__ if inspect.ismethod(target) else target
    if callable(reset := getattr(owner, "reset", None)):
        reset()


def _of_shape(value: Any, shape: tuple[int, ...], what: str) -> Any:
    """`value` as an array of `shape`. A bare number does for an array of one, and the reverse."""
    try:
        array = as_array(value)
        if array.dtype.kind in "biuf":
            return array.reshape(shape)
    except (ValueError, TypeError):
        pass
    expected = f"numbers of shape {shape}" if shape else "one number"
    raise InputError(f"{what} is {repr(value)[:200]}; expected {expected}.")
