"""How a search is read and refused, and which trials its study proposes and prunes."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replayflow.pipeline.batches.study import Study
from replayflow.pipeline.config.sweeps import Axis, SweepPlan, read_axes
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import InfoSum, Trial
from replayflow.pipeline.runs.evaluations import Evaluation
from replayflow.pipeline.runs.run import find
from tests.support.simulators.dials import Dial


def test_specs_read_as_people_type_them():
    axes = read_axes(
        [
            " Learn.LR = Log( 1e-5, 1e-2 )",
            "learn.batch-size=int(32, 1_024)",
            "agent.hidden=[[64, 64], [256]]",
            "env.kwargs.Mode=[easy, hard, null]",
        ]
    )
    assert {key: (axis.kind, axis.values) for key, axis in axes.items()} == {
        "learn.lr": ("log", [1e-5, 1e-2]),
        "learn.batch_size": ("int", [32, 1024]),
        "agent.hidden": ("list", [[64, 64], [256]]),
        "env.kwargs.Mode": ("list", ["easy", "hard", None]),
    }
    assert read_axes({"agent.hidden": [(8,), (4, 4)]})["agent.hidden"].values == [[8], [4, 4]]


@pytest.mark.parametrize(
    ("over", "options", "cause"),
    [
        ([], {}, "Say what to search"),
        (None, {}, "by dotted key"),
        (["learn.lr"], {}, "KEY=SPEC"),
        (["learn.lr=0.1"], {}, "KEY=SPEC"),
        (["learn.lr=[]"], {}, "KEY=SPEC"),
        (["learn.lr=uniform(a, b)"], {}, "KEY=SPEC"),
        (["learn.lr=log(0, 1)"], {}, "above 0"),
        (["learn.lr=uniform(1, 0.1)"], {}, "less to more"),
        (["learn.lr=[1]", "LEARN.lr=[2]"], {}, "twice"),
        (["learn.lrr=[0.1]"], {}, "Did you mean 'learn.lr'"),
        (["agent.gamma=uniform(0.9, 1.1)"], {}, "agent.gamma=1.1"),
        (["learn.batch_size=uniform(8, 64)"], {}, "learn.batch_size"),
        (["agent.kind=[dqn, sac]"], {}, "agent.kind=sac"),
        (["agent.kwargs.duel=[true, false]"], {}, "duel"),
        (["env.kwargs.pya=[1, 2]"], {}, "pya"),
        (["seed=[1, 2]"], {}, "--seeds"),
        (["eval.episodes=[2, 0]"], {}, "goes by evaluations"),
        (["learn.lr=log(1e-4, 1)"], {"trials": 600, "seeds": 2}, "limit of 1,024 runs"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_stored(
    trainer, store, name, over, options, cause
):
    with pytest.raises(InputError, match=cause):
        trainer(Dial).sweep(over, **options)
    assert find(store, name) is None


def study_of(over, trials, limits=None):
    plan = SweepPlan(over=over, trials=trials, seeds=1, prunes=True, given={}, eval_every=1)
    return Study(plan, 0, limits or {})


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.data())
def test_a_grid_repeats_no_point(sizes, data):
    over = {f"k{i}": Axis(kind="list", values=list(range(size))) for i, size in enumerate(sizes)}
    grid = list(itertools.product(*map(range, sizes)))
    study = study_of(over, count := data.draw(st.integers(1, len(grid))))
    points = [tuple(study.propose().values()) for _ in range(count)]
    assert points == sorted(set(points)) and set(points) <= set(grid)


def test_a_study_that_is_rebuilt_proposes_what_the_first_would_have():
    over = read_axes(["x=uniform(-1, 1)", "y=[[1], [2]]"])
    first, rebuilt = study_of(over, 20), study_of(over, 20)
    for number in range(15):
        rebuilt.recall(settings := first.propose())
        score = -abs(settings["x"])
        trial = Trial(run="a", runs=["a"], settings=settings, state="finished", eval_return=score)
        for study in (first, rebuilt):
            study.end(number, trial)
    assert rebuilt.propose() == first.propose()


@pytest.mark.parametrize(("random_score", "is_pruned"), [(20, False), (10, True)])
def test_no_trial_is_pruned_before_one_has_beaten_random_actions(random_score, is_pruned):
    study, verdicts = study_of(read_axes("x=uniform(0, 1)"), 4), []
    study.see_random_score(random_score)
    for number, score in enumerate([13, 9, 9, 9]):
        study.propose()
        first = Evaluation.model_construct(due=1, return_mean=score)
        verdicts.append(study.should_prune(number, [first]))
    assert verdicts == [False, False, False, is_pruned]


def test_a_trial_that_breaks_a_limit_is_pruned_whatever_it_returns():
    study, verdicts = study_of(read_axes("x=uniform(0, 1)"), 5, {"cost": 1}), []
    for number, (score, cost) in enumerate([(99, 2), (1, 0), (98, 2), (100, 2), (2, 1)]):
        study.propose()
        info = {"cost": InfoSum.model_construct(mean=cost)}
        first = Evaluation.model_construct(due=1, return_mean=score, info=info)
        verdicts.append(study.should_prune(number, [first]))
    assert verdicts == [False, False, False, True, False]
