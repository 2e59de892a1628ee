"""The threads that share a stack of updates: what they compute, and how many of them run."""

import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from replayflow.pipeline.agents.fused import team
from tests.support.models import batch_for, build_kind, stacked


@given(length=st.integers(0, 3000), portions=st.integers(1, 70))
def test_portions_cover_everything_once_and_differ_by_one_unit_at_most(length, portions):
    parts = [
        range(length)[team.portion_of(length, portion, portions)] for portion in range(portions)
    ]
    assert [index for part in parts for index in part] == list(range(length))
    units = [-(-len(part) // team.PORTION_UNIT) for part in parts]
    assert max(units) - min(units) <= 1


def learned(kind, threads):
    """All that a model holds and has returned after some stacks of updates."""
    model = build_kind(kind, "fused", {"learn.threads": threads})
    torch.manual_seed(0)
    stack, weights = stacked(*[batch_for(model, 100)] * 16), np.ones((16, 100), np.float32)
    results = [model.learn(stack, weights) for _ in range(5)]
    returned = [(priorities.tobytes(), metrics) for priorities, metrics in results]
    return returned, model.dump_weights(), model.dump_training()


@pytest.mark.parametrize("kind", ["dqn", "td3", "sac"])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_depend_on_the_count_of_threads_and_not_on_the_cores(kind, threads, monkeypatch):
    results = []
    for cores in (1, 2, 8, 8):
        monkeypatch.setattr(team, "usable_cores", lambda cores=cores: cores)
        results.append(learned(kind, threads))
    assert all(each == results[0] for each in results)


@pytest.mark.parametrize(("threads", "cores", "teammates"), [(8, 1, 1), (8, 3, 3), (2, 8, 2)])
def test_no_more_threads_take_part_than_there_are_cores(threads, cores, teammates, monkeypatch):
    monkeypatch.setattr(team, "usable_cores", lambda: cores)
    own, meeting, seen = team.Team(threads, 256), threading.Barrier(teammates, timeout=20), []

    def work(_):
        meeting.wait()
        seen.append(threading.get_ident())

    own.start(work, own.portions(256))()
    assert len(seen) == len(set(seen)) == teammates


def test_the_caller_is_free_while_the_work_goes_on(monkeypatch):
    monkeypatch.setattr(team, "usable_cores", lambda: 2)
    begun, may_end = threading.Event(), threading.Event()

    def work(_):
        begun.set()
        may_end.wait(20)

    finish = team.Team(1, 256).start(work, 1)
    assert begun.wait(20)
    may_end.set()
    finish()
