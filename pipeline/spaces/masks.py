"""Reads action masks, in the forms that Gymnasium's `space.sample(mask=)` takes.

Each is turned into a flat mask, which has one flag for each choice of each discrete element. An
environment may also give that form itself. A MultiBinary's mask has a code for each bit: 0 or 1 to
force that value, and 2 to leave it free.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Actions, DiscretePart
from replayflow.pipeline.spaces.arrays import as_array, is_tensor
from replayflow.pipeline.spaces.nesting import Path, dotted, find

INFO_MASK = "action_mask"
"""The name of the part that holds a mask from `info`."""
OBS_MASK = "obs.action_mask"
"""The name of the part, or of the key above the parts, of a mask in the observation."""


def flat_mask(actions: Actions, given: Any, what: str) -> NDArray[np.bool_]:
    """The flat mask of one instance, from a mask in any form. `what` names it in errors.

    That of an action which picks keeps its own length, which `Spaces.read_mask` holds to the set.
    """
    given = as_array(given) if is_tensor(given) else given
    if isinstance(given, np.ndarray) and given.shape == (sum(actions.choices),):
        return _checked(given, 1, what).astype(bool)
    paths = [part.path for part in actions.parts]
    return np.concatenate(
        [
            _flags(part, _member(given, part.path, paths, what), dotted(what, part.path))
            for part in actions.discrete_parts
        ]
    )


def mask_columns(actions: Actions, widths: Mapping[str, int]) -> tuple[list[int], list[int]]:
    """Works out how to read a mask that is made of an observation's parts, of these `widths`.

    With those parts flattened side by side, it returns the column that decides each choice, and
    the value there that forbids the choice.
    """
    total = sum(actions.choices)
    if widths == {OBS_MASK: total}:
        return list(range(total)), [0] * total
    owners = np.repeat(list(widths), list(widths.values()))
    columns, forbidding, unread = list[int](), list[int](), set(range(len(owners)))
    for part in actions.discrete_parts:
        name, count = dotted(OBS_MASK, part.path), sum(part.sizes)
        own = [i for i, owner in enumerate(owners) if f"{owner}.".startswith(f"{name}.")]
        if part.binary and len(own) == part.width:
            columns += np.repeat(own, 2).tolist()
            forbidding += [1, 0] * part.width
        elif len(own) in (0, count):
            columns += own or [0] * count
            forbidding += [0 if own else -1] * count
        else:
            raise InputError(f"{name} has shape ({len(own)},); expected ({count},).")
        unread -= set(own)
    if unread:
        raise InputError(f"{owners[min(unread)]} masks no discrete part of the action.")
    return columns, forbidding


def allows_an_action(actions: Actions, legal: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each instance, whether every discrete element has a choice left."""
    return np.asarray(np.logical_or.reduceat(legal, actions.offsets, axis=1).all(axis=1))


def allowed_indices(actions: Actions, legal: NDArray[np.bool_], vectors: Any) -> NDArray[np.bool_]:
    """Whether each action index in an agent's `vectors` is legal, as (batch, elements)."""
    return np.take_along_axis(legal, actions.indices(vectors), axis=1)


def forces_every_bit(finding: str, remedy: str = "") -> InputError:
    """The error for a MultiBinary's mask that has no 2, with the two ways to read such a mask."""
    return InputError(
        f"{finding}, so the action would always equal the mask. In a MultiBinary's mask, as in "
        "Gymnasium's, 0 and 1 force a bit to that value, and only 2 leaves it free. If your 1 "
        "means that a bit may be turned on, give 2 * mask. If it means that the bit must be on, "
        f"give integers, with a 2 for each bit that the agent may choose. {remedy}".rstrip()
    )


def _member(given: Any, path: Path, siblings: list[Path], what: str) -> Any:
    """The member of a nested mask at `path`, or None if it is left out.

    A key that is left out masks nothing, so one that is in none of the `siblings` paths is refused
    as a likely misspelling.
    """
    if given is None or not path:
        return given
    name, inner = dotted(what, path[:1]), [other[1:] for other in siblings if other[0] == path[0]]
    if not isinstance(given, Mapping):
        return _member(find(given, path[:1], name), path[1:], inner, name)
    for key in given.keys() - {other[0] for other in siblings}:
        raise InputError(f"{what} has the key {key!r}, which the action space lacks.")
    return _member(given.get(path[0]), path[1:], inner, name)


def _flags(part: DiscretePart, given: Any, what: str) -> NDArray[np.bool_]:
    """The flat mask of one part of the action."""
    if given is None:
        return np.ones(sum(part.sizes), bool)
    rows = list(_rows(given))
    lengths, values = tuple(map(len, rows)), np.concatenate([[], *rows])
    if part.picks:
        return _checked(values, 1, what).astype(bool)
    if part.binary and len(values) == part.width:
        if all(row.dtype == bool for row in rows):
            raise forces_every_bit(f"{what} has one bool for each bit")
        return np.asarray(_checked(values, 2, what)[:, None] != [1, 0]).ravel()
    if lengths not in (part.sizes, (sum(part.sizes),)):
        expected = part.shape if part.binary else part.sizes
        raise InputError(f"{what} has shape {lengths}; expected shape {expected}.")
    return _checked(values, 1, what).astype(bool)


def _rows(given: Any) -> Iterator[NDArray[Any]]:
    """The one-dimensional arrays in nested tuples."""
    members = (
        list(given) if np.iterable(given) and not isinstance(given, str | Mapping) else [given]
    )
    if members and np.iterable(members[0]) and members[0] is not given:
        for member in members:
            yield from _rows(member)
    else:
        yield np.asarray(members)


def _checked(values: NDArray[Any], largest: int, what: str) -> NDArray[Any]:
    wrong = (values != 0) & (values != 1) & (values != largest)
    if wrong.any():
        expected = "0 or 1" if largest == 1 else "0, 1 or 2"
        raise InputError(f"{what} is {values[wrong][0]}; expected {expected}.")
    return values
