"""Any sequence of calls agrees with a plain numpy replay."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from tests.support.replays import NUMBERED, assert_consistent, contents, ids_of, numbered

PRIORITIES = st.floats(2.0**-20, 2.0**40, width=32)


class PlainReplay:
    def __init__(self, capacity):
        self.capacity, self.priorities = capacity, np.empty(0)

    def add(self, priorities):
        self.priorities = np.append(self.priorities, priorities)

    def update(self, ids, priorities):
        for row, priority in zip(ids, priorities, strict=True):
            self.priorities[row] = priority

    def contents(self):
        return dict(list(enumerate(self.priorities.tolist()))[-self.capacity :])


class Machine(RuleBasedStateMachine):
    def __init__(self, store, name):
        super().__init__()
        self.store, self.name, self.table = store, name, None
        self.keys, self.stale = [], 0

    @initialize(capacity=st.sampled_from([1, 2, 5, 33, 50, 115, 1030]))
    def create(self, capacity):
        Layout.plan(self.store, self.name, NUMBERED, capacity, 1).save(self.store)
        self.table, self.plain = Table.open(self.store, self.name, 0), PlainReplay(capacity)

    @rule(count=st.integers(0, 9) | st.integers(0, 1200), values=st.lists(PRIORITIES, min_size=1))
    def add(self, count, values):
        priorities, first = np.resize(values, count), len(self.keys)
        self.keys += self.table.add(numbered(first, first + count), priorities).tolist()
        self.plain.add(priorities)

    @rule()
    def add_one_without_a_priority(self):
        row, before = len(self.keys), set(self.plain.contents().values()) or {1}
        self.keys += self.table.add({"id": row, "obs": [row, -row]}).tolist()
        given = contents(self.table)[row]
        assert given in before
        assert given >= max(before) / self.table.layout.chunk_rows
        self.plain.add(given)

    @precondition(lambda self: self.keys)
    @rule(changes=st.lists(st.tuples(st.integers(0, 1300), PRIORITIES), min_size=1))
    def update(self, changes):
        ids = [(-1 - age) % len(self.keys) for age, _ in changes]
        priorities = [priority for _, priority in changes]
        self.table.update_priorities([self.keys[row] for row in ids], priorities)
        self.plain.update(ids, priorities)
        self.stale += len(set(ids) - self.plain.contents().keys())

    @precondition(lambda self: self.keys)
    @rule(count=st.integers(1, 70), streamed=st.booleans())
    def draw(self, count, streamed):
        if streamed:
            batches = self.table.stream(count, lambda: 0.5, 0, prefetch=False)
            batch = [next(batches) for _ in range(3)][-1]
            batches.close()
        else:
            batch = self.table.sample(count, 0.5, 0)
        ids, present = ids_of(batch.data).tolist(), self.plain.contents()
        priorities = np.array([present[row] for row in ids])
        assert len(ids) == count
        assert batch.keys.tolist() == [self.keys[row] for row in ids]
        np.testing.assert_allclose(batch.weights, (priorities / priorities.min()) ** -0.5, 1e-5)

    @rule()
    def reopen(self):
        self.table.close()
        self.table = Table.open(self.store, self.name, len(self.keys))

    @invariant()
    def agrees(self):
        assert list(contents(self.table).items()) == list(self.plain.contents().items())
        assert len(set(self.keys)) == len(self.keys)
        counters = self.table.counters()
        assert (counters.inserted, counters.stale_updates) == (len(self.keys), self.stale)
        assert_consistent(self.table)

    def teardown(self):
        if self.table is not None:
            self.table.layout.delete(self.store)


def test_agrees_with_a_plain_replay(store, name):
    run_state_machine_as_test(
        lambda: Machine(store, name), settings=settings(max_examples=50, stateful_step_count=20)
    )
