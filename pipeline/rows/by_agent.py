"""Gives each agent of each world an adder of its own."""

from collections import defaultdict
from collections.abc import Callable

from replayflow.pipeline.envs.steps import Seat, Step
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.adder import Adder


class ByAgent:
    """The adder of agents' transitions, for rows that span several of them.

    Other adders take a step's rows to follow those in the same places of the step before. Among
    agents' transitions only the seat tells which follows which.
    """

    def __init__(self, new_adder: Callable[[], Adder]) -> None:
        self._adders: defaultdict[Seat, Adder] = defaultdict(new_adder)

    def __len__(self) -> int:
        return sum(map(len, self._adders.values()))

    def push(self, step: Step) -> None:
        """Hands each transition of `step` to the adder of its seat."""
        assert step.seats is not None
        for place, seat in enumerate(step.seats):
            self._adders[seat].push(_part_of(step, slice(place, place + 1)))

    def cut_off(self) -> None:
        for adder in self._adders.values():
            adder.cut_off()

    def take(self) -> Rows | None:
        parts = [rows for adder in self._adders.values() if (rows := adder.take()) is not None]
        return join(parts) if parts else None


def _part_of(step: Step, own: slice) -> Step:
    obs, action, next_obs = (
        {name: values[own] for name, values in batch.items()}
        for batch in (step.obs, step.action, step.next_obs)
    )
    flags = step.terminated[own], step.truncated[own], step.valid[own]
    state = None if step.state is None else step.state[own]
    return Step(obs, action, step.reward[own], next_obs, *flags, {}, {}, state=state)
