"""`resolve`, on facts that are written down here: no simulator, and no Redis."""

import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from replayflow.pipeline.config import LIVES, Config, Schedule, Source, changed
from replayflow.pipeline.config.writing import as_toml
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.prepare.inheritance import as_parent
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts, Supply
from replayflow.pipeline.spaces.spaces import Spaces

VECTOR = spaces.Box(-1, 1, (3,))
CONTINUOUS = Facts(EnvFacts(spaces=Spaces.of(VECTOR, spaces.Box(-1, 1, (2,)))))
DISCRETE = Facts(EnvFacts(spaces=Spaces.of(VECTOR, spaces.Discrete(2))))
EXTERNAL = Facts(DISCRETE.env.model_copy(update={"is_external": True}))
OFFLINE = {"collect.collectors": 0, "learner_steps": 500, "preload": "data.npz"}


def resolved(settings=(), facts=DISCRETE, parent=None):
    return resolve(Config.load(env="Any-v0", set=dict(settings)), facts, parent)


def child_of(first, then=(), env_steps=3000, learner_steps=250, facts=DISCRETE):
    """The settings of a run that starts from one that had `first`, and has come so far."""
    config = resolved(first, facts).config
    parent = as_parent(config, Source.of(config), env_steps, learner_steps)
    return resolved({"from_run": "parent", **dict(then)}, facts, parent).config


@pytest.mark.parametrize("limit", [{"steps": 100_000}, {"steps": None}])
def test_a_default_limit_and_the_same_one_given_make_the_same_run(limit):
    silent = resolved({"collect.collectors": 0}, CONTINUOUS).config
    assert (silent.agent.kind, silent.agent.offline, silent.steps) == ("sac", False, 100_000)
    spoken = resolved({"collect.collectors": 0, **limit}, CONTINUOUS).config
    assert spoken.model_dump() == silent.model_dump()


@given(
    st.sampled_from([DISCRETE, CONTINUOUS, EXTERNAL]),
    st.fixed_dictionaries(
        {},
        optional={
            "preset": st.just("thrifty"),
            "collect.collectors": st.just(0),
            "learner_steps": st.just(500),
            "preload": st.just("data.npz"),
            "agent.memory": st.just(8),
            "replay.anneal_step": st.just(100),
        },
    ),
    st.sampled_from(sorted(LIVES)),
)
def test_giving_a_setting_its_resolved_value_changes_no_other(facts, settings, key):
    config = resolved(settings, facts).config
    again = resolved({**settings, key: config.get(key)}, facts).config
    # The descriptions of these two say that they depend on whether another is given.
    dependent = {"eval": {"budget"}, "collect": {"search_steps"}}
    assert again.model_dump(exclude=dependent) == config.model_dump(exclude=dependent)


@pytest.mark.parametrize(
    ("settings", "facts", "source"),
    [
        ({}, DISCRETE, Source.SIMULATOR),
        ({"collect.collectors": 0}, DISCRETE, Source.SIMULATOR),
        (OFFLINE, DISCRETE, Source.RECORDED),
        (OFFLINE | {"steps": 10}, DISCRETE, Source.SIMULATOR),
        ({"max_time": 5}, EXTERNAL, Source.ACTORS),
        ({"preload": "data.npz"}, EXTERNAL, Source.ACTORS),
        ({"preload": "data.npz", "learner_steps": 5}, EXTERNAL, Source.RECORDED),
    ],
)
def test_the_source_of_the_rows(settings, facts, source):
    assert Source.of(resolved(settings, facts).config) is source


def test_a_child_goes_on_along_its_parents_schedules_with_its_capacity():
    first = {
        "collect.exploration": {"start": 1, "end": 0, "steps": 4000},
        "replay.anneal_step": 1000,
        "replay.capacity": 700_000,
    }
    child = child_of(first)
    assert child.collect.exploration == Schedule(start=0.25, end=0, steps=1000)
    assert (child.replay.beta, child.replay.anneal_step) == (pytest.approx(0.55), 750)
    assert child.replay.capacity == 700_000
    late = child_of(first, env_steps=9000, learner_steps=2000)
    assert (late.collect.exploration, late.replay.beta, late.replay.anneal_step) == (0, 1, 0)


@pytest.mark.parametrize(
    "first",
    [
        {"replay.capacity": 5000},
        {"replay.priority": False},
        {"collect.initial_priority": "max"},
        {"collect.exploration": [0.3]},
    ],
)
def test_a_child_learns_as_its_parent_did(first):
    [key], parent = first, resolved(first).config
    assert child_of(first).get(key) == parent.get(key) != resolved().config.get(key)


def test_what_is_given_holds_over_what_is_inherited():
    first = {"replay.capacity": 5000, "collect.exploration": [0.3]}
    child = child_of(first, {"replay.capacity": 2000, "collect.collectors": 2})
    assert (child.replay.capacity, child.collect.exploration) == (2000, None)


def test_an_inherited_capacity_is_still_fitted_to_the_rows_and_to_redis():
    first, copied = {"replay.capacity": 5000}, (Supply(5000, is_copy=True), Supply(800))
    assert child_of(first, facts=DISCRETE._replace(supplies=copied)).replay.capacity == 6000
    small = DISCRETE._replace(room_bytes=10**6)
    assert 1000 < child_of({"replay.capacity": 10**6}, facts=small).replay.capacity < 20_000


def test_going_online_leaves_behind_what_only_suited_the_data():
    episodes = DISCRETE._replace(supplies=(Supply(4_000_000, episodes=10),))
    parent = resolved(OFFLINE, episodes).config
    assert (parent.replay.priority, parent.replay.capacity) == (False, 5_000_000)
    child = resolved({"from_run": "parent"}, parent=as_parent(parent, Source.RECORDED, 0, 500))
    replay = child.config.replay
    assert (replay.priority, replay.capacity, replay.demo_share) == (True, 1_000_000, 0.5)


def test_each_value_says_where_it_came_from(tmp_path):
    config, origins = resolved({"preset": "thrifty", "agent.kwargs.temperature": 1}, CONTINUOUS)
    lines = as_toml(config, origins=origins).splitlines()
    assert 'preset = "thrifty"  # given' in lines and "gamma = 0.99  # the default" in lines
    assert "n_step = 1  # the preset thrifty, for sac with one or two continuous elements" in lines
    assert any(line.startswith("kwargs") and '"temperature": given' in line for line in lines)
    (tmp_path / "explained.toml").write_text("\n".join(lines))
    assert changed(Config.load(tmp_path / "explained.toml"), {}).model_dump() == config.model_dump()


@pytest.mark.parametrize(("env_steps", "start"), [(50_000, 1.01e-3), (100_000, 3e-4)])
def test_a_run_from_another_goes_on_from_its_rate_but_not_from_a_settled_one(env_steps, start):
    rate = child_of({}, env_steps=env_steps).learn.lr
    assert dict(rate) == {"start": pytest.approx(start), "end": 2e-5, "steps": "run"}


@pytest.mark.parametrize(
    "given", [{"agent.n_step": 3}, {"collect.exploration": 0}, {"collect.held_share": 0}]
)
def test_without_excursions_sac_keeps_its_noise_and_its_pessimism(given):
    usual, config = (resolved(one, CONTINUOUS).config for one in ({}, given))
    assert (usual.agent.kwargs["target_entropy"], usual.agent.kwargs["pessimism"]) == (-4, 0)
    assert (config.agent.kwargs["target_entropy"], config.agent.kwargs["pessimism"]) == (-1, 0.5)
    assert usual.collect.held_share and not config.collect.held_share


@pytest.mark.parametrize(
    ("size", "expected"), [(2, (1, 0, -4)), (3, (2, 1, -1.5)), (6, (2, 1, -3)), (7, (2, 1, -7))]
)
def test_sac_is_warier_of_an_action_with_many_elements(size, expected):
    facts = Facts(EnvFacts(spaces=Spaces.of(VECTOR, spaces.Box(-1, 1, (size,)))))
    agent = resolved({}, facts).config.agent
    assert (agent.n_step, agent.kwargs["pessimism"], agent.kwargs["target_entropy"]) == expected


def test_a_run_from_another_goes_on_from_its_target_entropy_unless_given_one():
    def entropy(then):
        kwargs = child_of({}, then, env_steps=100_000, facts=CONTINUOUS).agent.kwargs
        return kwargs["target_entropy"], kwargs["entropy_fall"]

    assert entropy({}) == pytest.approx((-6.97, 0.03))
    assert entropy({"agent.kwargs.target_entropy": -1}) == (-1, 0)


@pytest.mark.parametrize(
    ("then", "key"),
    [
        ({"preload": "data.npz"}, "replay.recency"),
        ({"collect.exploration": 0.1}, "collect.held_share"),
        ({"agent.n_step": 5, "fresh_replay": True}, "collect.held_share"),
    ],
)
def test_what_does_not_suit_a_run_is_not_inherited(then, key):
    assert child_of({}, facts=CONTINUOUS).get(key) > 0
    assert child_of({}, then, facts=CONTINUOUS).get(key) == 0
