"""The sums of the numbers in `info`, from every kind of environment."""

from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from replayflow.pipeline.config import limits
from replayflow.pipeline.envs.info_sums import InfoSums, numbers_in, numbers_of_each
from tests.support.instances import idle, started
from tests.support.simulators.basic import Billing


def vector(mode):
    lengths = (2, 3)
    return SyncVectorEnv([lambda n=n: Billing(n) for n in lengths], autoreset_mode=mode)


def sums_by_length(stepper):
    with closing(stepper):
        stepper.sum_infos()
        ended = [episode for _ in range(12) for episode in idle(stepper).episodes.values()]
    assert len(ended) >= 6
    return {(one.length, *sorted(one.info_sums.items())) for one in ended}


TWO = (2, ("cost", 1.5), ("grid.peak", 4), ("late", 1))
THREE = (3, ("cost", 3), ("grid.peak", 6), ("late", 1))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_resets_do_not_count(mode):
    assert sums_by_length(started(lambda: vector(mode))) == {TWO, THREE}


@pytest.mark.parametrize("exclusive", [None, "process"])
def test_single_environments_hand_their_numbers_through(exclusive):
    assert sums_by_length(started(Billing, {"env.exclusive": exclusive})) == {THREE}


def test_each_kind_of_single_number_counts_and_nothing_else():
    numbers = [1, 1.0, True, np.float32(1), np.True_, np.ones(1), torch.ones(()), Decimal(1)]
    others = ["1", None, [1], np.ones(2), np.ones(0), 1j, np.array(["1"]), object()]
    info = dict(enumerate([*numbers, *others])) | {"done_reason": 2, "action_mask": np.ones(1)}
    info["itself"] = {}
    info["itself"]["again"] = info["itself"]
    assert numbers_in(info) == {str(key): 1 for key in range(len(numbers))}


def test_what_a_vector_does_not_give_for_each_instance_is_left_out():
    info = {"each": torch.tensor([[1], [2]]), "all": 7, "odd": np.ones(3), "wide": np.ones((2, 2))}
    assert numbers_of_each(info, 2) == [{"each": 1, "all": 7}, {"each": 2, "all": 7}]


def test_there_is_a_most_of_names_which_never_crowds_out_a_limit():
    sums = InfoSums(1, wanted=["cost"])
    sums.add(0, {str(key): 1 for key in range(1000)} | {"cost": 2})
    taken = sums.take(0)
    assert (len(taken), taken["cost"], sums.take(0)) == (limits.INFO_NUMBERS + 1, 2, {})
