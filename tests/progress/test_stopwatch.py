"""The stopwatch that divides a role's time among its uses."""

import itertools

import pytest

from replayflow.pipeline.progress import stopwatch
from replayflow.pipeline.progress.stopwatch import Stopwatch, count_background_work, spending


def test_each_moment_counts_towards_one_use(monkeypatch):
    ticks = itertools.count(1)
    monkeypatch.setattr(stopwatch, "time", type("Clock", (), {"perf_counter": ticks.__next__}))
    watch = Stopwatch()
    with watch, spending("agent"), spending("simulator"):
        pass
    with spending("simulator"), watch:  # Outside a step, it counts for nobody.
        pass
    expected = {"simulator": 1 / 7, "agent": 2 / 7, "replay": 3 / 7, "waiting": 1 / 7}
    assert watch.shares() == pytest.approx(expected, abs=1e-4)


def test_time_is_the_agents_for_as_long_as_it_works_in_the_background(monkeypatch):
    ticks = iter([10, 12, 20, 30])
    monkeypatch.setattr(stopwatch, "time", type("Clock", (), {"perf_counter": ticks.__next__}))
    watch = Stopwatch()
    with watch:
        count_background_work(lambda: 15)
    with watch:
        pass
    assert watch.shares() == {"simulator": 0, "agent": 0.25, "replay": 0.5, "waiting": 0.25}
