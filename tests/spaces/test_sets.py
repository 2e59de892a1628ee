"""A Sequence of Boxes is stored padded, and an action may pick one of its members."""

import numpy as np
import pytest
from gymnasium import spaces

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.instances import planned, started
from tests.support.models import QUANTILES
from tests.support.simulators.sets import MEMBER, Auction

SET, THREE = spaces.Sequence(MEMBER), spaces.Discrete(3)


def spaces_of(observation=SET, action=THREE, **settings):
    return Spaces.of(observation, action, EnvSettings(**settings))


@pytest.mark.parametrize("form", [list, tuple, np.float32])
def test_a_set_is_padded_with_a_flag_for_each_member(form):
    found = spaces_of(max_set_size=3)
    stored = found.flatten([form([[4, 5], [0, 0]]), form([])], 2, "step")
    assert stored["obs"].tolist() == [[[1, 4, 5], [1, 0, 0], [0, 0, 0]], [[0, 0, 0]] * 3]
    assert [np.array(one).tolist() for one in found.nest(stored)] == [[[4, 5], [0, 0]], []]


def test_wide_members_keep_their_precision():
    found = spaces_of(spaces.Sequence(spaces.Box(0, 2**40, (), np.int64), stack=True))
    assert found.nest(found.flatten([2**40 - 1], None, "step")).tolist() == [2**40 - 1]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (np.zeros((4, 2)), "obs has 4 members, and env.max_set_size is 3"),
        (np.zeros((2, 3)), r"obs has shape \(2, 3\); expected \(2, 2\)"),
        ([[1, 2], [3]], "not one array of numbers"),
        ([[1, np.nan]], "obs is NaN"),
        (None, "obs is a NoneType; expected a sequence"),
    ],
)
def test_a_faulty_set_is_refused(given, complaint):
    with pytest.raises(ValueError, match=complaint):
        spaces_of(picks="obs").flatten(given, None, "step")


def test_the_slots_are_64_or_the_actions_size_unless_given():
    assert spaces_of().sets[0].slots == 64
    for settings, slots in (({}, 3), ({"max_set_size": 30}, 30)):
        found = spaces_of(picks="obs", **settings)
        assert (found.sets[0].slots, found.actions.choices) == (slots, (slots,))
    assert planned(Auction, {"env.picks": "lots"}).config.env.max_set_size == 4


def test_only_members_that_the_mask_allows_can_be_picked_and_an_empty_set_has_one_choice():
    found = spaces_of(picks="obs").with_info_mask()
    obs = found.flatten([np.ones((2, 2)), np.ones((2, 2)), []], 3, "step")
    masks = [found.read_mask(x, obs, i, "mask") for i, x in enumerate(([1] * 5, [0, 1], []))]
    legal = found.legal(obs | {"action_mask": np.array(masks)}, np)
    assert legal.tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 0]]
    with pytest.raises(ValueError, match="mask has 1 flags; expected one for each of 2 members"):
        found.read_mask([1], obs, 0, "mask")


def test_a_mask_from_a_method_is_honoured_and_a_number_for_each_member_is_not_summed():
    stepper = started(Auction, {"env.picks": "obs.lots", "env.kwargs.mask": "method"})
    stepper.sum_infos()
    rng = np.random.default_rng(0)
    for _ in range(50):  # The simulator asserts that each pick is allowed.
        stepper.step(stepper.random_actions(rng))
    assert stepper.summed_names == {"sale.lots"}


def test_a_set_under_the_aux_keys_is_left_out():
    assert [p.name for p in spaces_of(spaces.Dict(aux=SET, x=MEMBER)).parts] == ["obs.x"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (
            {"observation": spaces.Dict(jobs=SET), "picks": "job"},
            "no set 'job'. Its sets are: jobs",
        ),
        ({"observation": MEMBER, "picks": "obs"}, "no Sequence of Boxes"),
        ({"action": spaces.MultiDiscrete([3]), "picks": "obs"}, "needs a Discrete action"),
        ({"observation": spaces.Sequence(THREE)}, "or a Sequence of Boxes"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        spaces_of(**arguments)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"env.picks": None}, "set env.picks=lots"),
        ({"agent.kind": QUANTILES}, "env.picks cannot take your own agent.kind"),
        ({"env.kwargs.mask": "valid_actions", "env.kwargs.most": 50}, "looks like an action mask"),
        ({"agent.memory": 4}, "env.picks cannot take agent.memory"),
        ({"agent.network": "torch.nn:Flatten"}, "env.picks cannot take agent.network"),
        ({"env.kwargs.mask": "obs", "env.max_set_size": 9}, "env.max_set_size must be 4"),
    ],
)
def test_a_run_that_could_not_pick_is_refused_at_its_start(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        planned(Auction, {"env.picks": "lots"} | settings)
