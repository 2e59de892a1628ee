"""Whole runs whose weights have known true values: what is chosen, reported and published."""

import itertools

import numpy as np
import pytest

from replayflow import Config, Job, Trainer, load_policy
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.roles.evaluate import closing
from replayflow.pipeline.roles.evaluate.baselines import Baseline
from replayflow.pipeline.roles.evaluate.leaderboard import Leaderboard
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.contenders import read_contenders
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.workers import read_logs
from replayflow.pipeline.views.summary import outcome
from tests.support.instances import written
from tests.support.projects import USERCODE
from tests.support.simulators.basic import Counting
from tests.support.simulators.known_returns import Lottery


@pytest.fixture
def train(trainer, url, name):
    """Trains in a `Lottery`, with an evaluation of each of `actions`. Returns the result, and the
    action of the best weights.
    """

    def train(actions, settings=(), label="", **lottery):
        agent = {"kind": f"{USERCODE}:Wandering", "kwargs": {"actions": actions, "updates_each": 4}}
        schedule = {"learn.start_rows": 64, "eval.every": 64, "collect.collectors": 1}
        given = {
            "agent": agent,
            "env.kwargs": lottery,
            "steps": 64 * (len(actions) + 1),
            **schedule,
        }
        given |= {"eval.episodes": 20, **dict(settings)}
        (result,) = trainer(f"{USERCODE}:Lottery", given, run=f"{name}{label}").train()
        return result, load_policy(result.run, url=url).act([0.0])

    return train


def codes(result):
    return [finding.code for finding in result.findings]


def test_all_evaluations_play_the_same_episodes_and_the_winner_others(train, store, name):
    result, action = train([1, 3, 2], weather=100)
    run = Run.open(store, name)
    means = [one.return_mean for one in read_evaluations(run)]
    assert set(np.round(np.array(means) - means[0], 6)) == {0, 1, 2} and action == 3
    assert result.eval_return != pytest.approx(max(means))
    assert result.eval_return_ci[0] < 3 < result.eval_return_ci[1]
    assert not store.call("EXISTS", run.keys.contenders, run.keys.average)


def test_the_winners_reported_score_is_unbiased(train, store):
    """All weights are truly worth 0, so the winner is only the luckiest."""
    settings = {"eval.playoff": 0.1, "env.check": False}
    results = [
        train([0, 1, 2, 3, 4], settings | {"seed": seed}, f"-{seed}", means=[0] * 5, luck=1)[0]
        for seed in range(25)
    ]
    reported = [result.eval_return for result in results]
    luckiest = [
        max(one.return_mean for one in read_evaluations(Run.open(store, result.run)))
        for result in results
    ]
    error = np.std(reported) / np.sqrt(len(reported))
    assert abs(np.mean(reported)) < 2 * error and np.mean(luckiest) > 4 * error
    assert sum(low <= 0 <= high for low, high in (one.eval_return_ci for one in results)) >= 22


def test_the_play_off_overturns_a_lucky_evaluation(train):
    lottery = {"means": [0, 0, 0, 0, 0.4], "luck": 1}
    settings = {"eval.episodes": 8, "env.check": False}

    def finds(playoff):
        return sum(
            train([4, 0, 1], settings | own, f"-{playoff}-{seed}", **lottery)[1] == 4
            for seed in range(6)
            for own in [{"eval.playoff": playoff, "seed": seed}]
        )

    assert finds(0) < finds(5) == 6


@pytest.mark.parametrize(("quick_seconds", "most"), [(0, 0.25), (1, 0.6)])
def test_the_play_off_keeps_to_its_share_of_the_runs_cost(
    train, store, name, monkeypatch, quick_seconds, most
):
    monkeypatch.setattr(closing, "_QUICK_STEP_SECONDS", quick_seconds)
    result, _ = train([0, 1, 2, 3, 4], means=[0] * 5, luck=1)
    run = Run.open(store, name)
    lines = [entry.line for entry in read_logs(run) if entry.line.startswith("Play-off")]
    raced = sum(int(line.split()[-2]) - 20 for line in lines)
    cost = result.env_steps + 20 * len(read_evaluations(run))
    assert most / 3 < (raced + result.eval_episodes - 20) / cost <= most


def test_weights_that_break_a_limit_are_not_chosen(train):
    result, action = train([1, 2, 4, 3], {"eval.limits.cost": 5}, costs=[0, 1, 5, 9, 30])
    assert (action, result.keeps_limits, result.eval_info["cost"].mean) == (2, True, 5)
    assert codes(result) == [] and "It keeps eval.limits" in outcome(result)


def test_if_none_keeps_a_limit_the_run_says_so_and_neither_succeeds_nor_publishes(train, tmp_path):
    file = tmp_path / "policy.pt2"
    settings = {"eval.limits.cost": 5, "target_return": 0, "publish": file}
    result, action = train([4, 2, 3], settings, costs=[0, 0, 6, 7, 9])
    assert (action, result.reached_target, result.published, file.exists()) == (2, *[False] * 3)
    (finding,) = [one for one in result.findings if one.code == "breaks_limits"]
    assert "No weights" in finding.message and "averages 6, over its limit of 5" in finding.message


def test_a_breach_is_not_forgotten_because_the_last_episodes_had_none(trainer):
    evaluated = itertools.count()

    class OnceCostly(Counting):
        def step(self, action):
            is_costly = self.length == 1 and next(evaluated) == 30
            return *super().step(action)[:4], {"cost": 1000.0 * is_costly}

    settings = {"eval.env_kwargs.length": 1, "eval.episodes": 50, "eval.limits.cost": 1}
    (result,) = trainer(OnceCostly, settings | {"env.check": False, "steps": 300}).train()
    assert (result.eval_info["cost"].mean, result.keeps_limits) == (10, False)


def test_the_safest_entrant_is_a_finalist_however_little_it_returns():
    costs = {"winner": 4.9, "breaking": 9, "next": 4.8, "third": 4.7, "safe": 1, "idle": 3}
    ranked = {name: [Episode(0, 1, None, {"cost": cost})] for name, cost in costs.items()}
    assert closing._finalists(ranked, {"cost": 5}) == ["winner", "next", "safe"]
    assert closing._finalists(ranked, {}) == ["winner"]


@pytest.mark.parametrize(("episodes", "kept"), [(2, ["1:2", "1:1"]), (5, ["1:3"])])
def test_a_few_lucky_episodes_before_a_deadline_unseat_nobody(new_run, episodes, kept):
    board = Leaderboard(run := new_run(), Baseline(run, referee=None))
    for updates, count in ((1, 20), (2, 20), (3, episodes)):
        board.enter(checkpoints.Weights(1, updates, b"data"), [Episode(updates, 1, None)] * count)
    assert list(read_contenders(run)) == kept and checkpoints.best_version(run) == kept[0]


def test_too_few_episodes_for_the_limits_publish_nothing(train, tmp_path, monkeypatch):
    monkeypatch.setattr(closing.Closing, "_final_episodes", lambda *_: 1)
    result, _ = train([4], {"eval.limits.cost": 5, "publish": tmp_path / "policy.pt2"})
    assert not result.published and "too few episodes" in result.unpublished_because


def test_a_policy_that_keeps_the_limits_replaces_a_published_one_that_breaks_them(train, tmp_path):
    settings, costs = {"publish": tmp_path / "policy.pt2"}, [0, 0, 0, 0, 9]
    assert train([4, 4], settings, "-a", costs=costs)[0].published
    assert not train([1, 1], settings, "-b", costs=costs)[0].published
    assert train([1, 1], settings | {"eval.limits.cost": 5}, "-c", costs=costs)[0].published


def test_luck_does_not_reach_a_target(train):
    settings = {"target_return": 0.3, "steps": 3000, "eval.playoff": 0}
    result, _ = train([0, 1, 2, 3, 4] * 5, settings, "-under", means=[0] * 5, luck=1)
    assert not result.reached_target
    result, action = train([0, 1, 4, 4], settings, "-over", means=[0, 0, 0, 0, 1], luck=1)
    assert (result.reached_target, action) == (True, 4) and result.eval_return >= 0.3


def test_luck_does_not_replace_a_published_policy(train, tmp_path):
    settings, lottery = {"publish": tmp_path / "policy.pt2"}, {"means": [0, 0, 0, 0, 1], "luck": 1}
    train([0, 0], settings, **lottery)
    equals = [
        train([1, 1], settings | {"seed": seed}, f"-{seed}", **lottery)[0] for seed in (1, 2, 3)
    ]
    assert all("not clearly above 0" in result.unpublished_because for result in equals)
    assert train([4, 4], settings, "-better", **lottery)[0].published


@pytest.mark.parametrize(
    ("action", "verdict", "published"),
    [(1, "worse", False), (2, "unknown", True), (3, "better", True)],
)
def test_the_baseline_is_in_the_events_the_result_and_the_report(
    train, url, name, tmp_path, action, verdict, published
):
    settings = {"eval.baseline": f"{USERCODE}:always_2", "publish": tmp_path / "policy.pt2"}
    result, _ = train([0, action], settings, weather=100, costs=[0, 1, 2, 3, 4])
    gain, job = result.against_baseline, Job.attach(name, url=url, home=tmp_path)
    assert (gain.verdict, gain.difference) == (verdict, pytest.approx(action - 2))
    assert result.eval_return - result.baseline_return == pytest.approx(action - 2)
    assert (result.published, result.baseline_info["cost"].mean) == (published, 2)
    assert ("worse_than_baseline" in codes(result)) == (verdict == "worse")
    *_, last = job
    assert last.eval_return - last.baseline_return == pytest.approx(action - 2)
    assert last.eval_info["cost"].mean == action and last.eval_return_ci[0] < last.eval_return
    page = job.report(tmp_path / "report.html").read_text()
    assert "The baseline returns" in page and "dashed: baseline" in page and "Eval cost" in page


def test_a_baseline_may_be_a_run_an_export_or_random(train, url, name, tmp_path):
    train([3, 3], label="-old")
    file = Job.attach(f"{name}-old", url=url, home=tmp_path).export(tmp_path / "old.pt2")
    for number, baseline in enumerate([f"{name}-old", f"{name}-old@last", file]):
        assert train([4, 4], {"eval.baseline": baseline}, f"-{number}")[0].baseline_return == 3
    assert 1 < train([4, 4], {"eval.baseline": "random"})[0].baseline_return < 3


class Strict(Lottery):
    """Fails once it has been given the action 4 in 9 episodes in a row."""

    in_a_row = 0

    def step(self, action):
        Strict.in_a_row = (Strict.in_a_row + 1) * (action == 4)
        assert Strict.in_a_row < 9, "too often"
        return super().step(action)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("1 // (Rule.episodes < 30)", "ZeroDivision"), ("4 * (Rule.episodes >= 30)", "too often")],
)
def test_a_baseline_that_fails_later_costs_no_run_and_publishes_nothing(
    train, tmp_path, answer, cause
):
    source = f"""
        class Rule:
            episodes = 0
            def reset(self):
                Rule.episodes += 1
            def __call__(self, obs):
                return {answer}
    """
    rule = f"{written(tmp_path / 'rule.py', source)}:Rule"
    settings = {"eval.baseline": rule, "publish": tmp_path / "policy.pt2", "eval.env_id": Strict}
    result, action = train([3, 3], settings)
    assert (result.state, result.published, action) == ("finished", False, 3)
    assert codes(result) == ["baseline_failed"] and cause in result.findings[0].message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"eval.limits.cots": 1}, "eval.limits.cots: .*Did you mean 'cost'"),
        ({"eval.limits": 5}, "a table such as"),
        ({"eval.baseline": "no-such-run"}, "eval.baseline: There is no run"),
        ({"eval.baseline": "missing.pt2"}, "eval.baseline: There is no file"),
        ({"eval.baseline": f"{USERCODE}"}, "eval.baseline: Expected path/file.py:name"),
        ({"eval.baseline": lambda obs: 7}, "is 7; expected a choice from 0 to 4"),
        ({"eval.baseline": "random", "eval.episodes": 0}, "eval.baseline goes by evaluations"),
    ],
)
def test_a_bad_baseline_or_limit_is_refused_at_the_start(train, store, name, settings, words):
    with pytest.raises(ValueError, match=words):
        train([0], settings)
    assert find(store, name) is None


def test_limits_keep_the_case_and_the_dots_of_their_names():
    config = Config.load(
        set=["eval.limits={Grid = {peak-W = 1}, cost = 2}", "eval.limits.cost=null"]
    )
    assert config.eval.limits == {"Grid.peak-W": 1}


@pytest.mark.parametrize(
    ("changes", "best", "score"),
    [({"eval.limits.cost": 5}, 3, 3), ({"env.kwargs.means": [0, 0, 1, -9, -5]}, 2, 1)],
)
def test_a_resume_keeps_the_contenders_only_if_the_simulator_is_the_same(
    train, url, name, store, tmp_path, monkeypatch, changes, best, score
):
    with monkeypatch.context() as patch:  # As if it had been stopped before its play-off.
        patch.setattr(closing.Closing, "close", lambda self: None)
        train([3, 4, 2], costs=[0, 0, 0, 0, 9])
    assert len(read_contenders(Run.open(store, name))) == 2
    settings = changes | {"eval.playoff": 0.01}
    (result,) = Trainer.resume(name, steps=450, set=settings, url=url, home=tmp_path).result()
    assert (load_policy(name, url=url).act([0.0]), result.eval_return) == (best, score)


def test_an_average_of_recent_weights_plays_off_and_is_exported_as_one(
    trainer, url, store, name, tmp_path, monkeypatch
):
    def average_first(self, play, seeds, budget_steps):
        return sorted(self.episodes)

    monkeypatch.setattr(closing.PlayOff, "run", average_first)
    settings = {"eval.every": 64, "steps": 1500, "collect.collectors": 1}
    trainer(Counting, settings).train()
    run = Run.open(store, name)
    best, last = checkpoints.best_weights(run), checkpoints.newest_weights(run)
    assert best.fence == checkpoints.AVERAGED and best.data != last.data
    job = Job.attach(name, url=url, home=tmp_path)
    for which, is_averaged in (("best", "true"), ("last", "false")):
        job.export(tmp_path / f"{which}.pt2", which)
        assert f'"averaged": {is_averaged}' in (tmp_path / f"{which}.json").read_text()
