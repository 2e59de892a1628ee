"""Each finding, on a small run that has its fault."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from replayflow import RunFailedError, Trainer
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress import scores as scoring
from replayflow.pipeline.progress.events import ActionSpread, Event
from replayflow.pipeline.progress.scores import Score
from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.diagnosis.findings import blind_spot, findings_in
from replayflow.pipeline.runs.diagnosis.significance import difference_bounds, pooled
from replayflow.pipeline.views.summary import outcomes
from tests.support.commands import QUICK_FLAGS, ROOT

LEARNS = {
    "agent.gamma": 0.5,
    "agent.n_step": 1,
    "learn.lr": 0.01,
    "learn.samples_per_insert": 16,
    "eval.episodes": 20,
    "eval.every": 250,
    "steps": 1200,
}


class Guess(gymnasium.Env):
    """Shows a level around `centre`. Saying whether it is above that earns `pay`, ten times."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, centre=0, width=1, pay=1, length=10, pause=0):
        self.centre, self.width, self.pay = centre, width, pay
        self.length, self.pause = length, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self._show(), {}

    def step(self, action):
        if self.pause:
            time.sleep(self.pause)
        self.count += 1
        reward = self._reward(action)
        return self._show(), reward, self.count == self.length, False, {}

    def _reward(self, action):
        return self.pay * float(action == (self.level > 0))

    def _show(self):
        self.level = self.np_random.uniform(-1, 1)
        return np.float32([self.centre + self.width * self.level])


class Indifferent(Guess):
    def _reward(self, action):
        return self.count


class Steer(Guess):
    """The best action is half the level, or with `pushes` the upper bound."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pushes=False, **options):
        super().__init__(**options)
        self.pushes = pushes

    def _reward(self, action):
        return -float(abs(action[0] - (1 if self.pushes else self.level / 2)))


class Undiscounted(DQN):
    """Has a slip in its targets, which lets values feed on themselves."""

    def learn(self, batch, weights):
        return super().learn(batch._replace(discount=batch.discount * 0 + 1.5), weights)


class Unlearning(DQN):
    updates = 0

    def learn(self, batch, weights):
        self.updates += 1
        sign = 1 if self.updates < 300 else -1
        return super().learn(batch._replace(reward=sign * batch.reward), weights)


def codes(findings):
    return [finding.code for finding in findings]


@pytest.mark.parametrize(
    ("code", "env", "settings", "evidence"),
    [
        ("no_updates", Guess, {"steps": 100}, "warm-up of 200 rows"),
        ("obs_scale", Guess, {"env.kwargs.centre": 500, "env.normalize_obs": False}, "means up to"),
        ("no_reward", Guess, {"env.kwargs.pay": 0}, "has earned 0"),
        ("no_reward", "MountainCar-v0", {"env.max_episode_steps": 20}, "has earned -1"),
        (
            "no_episode_ends",
            Guess,
            {"env.kwargs.length": None, "eval.max_episode_steps": 50},
            "cut off after 50",
        ),
        (
            "values_diverged",
            Guess,
            LEARNS | {"agent.kind": Undiscounted, "learn.lr": 0.05, "steps": 800},
            "can sum to no more than 2",
        ),
        (
            "action_saturated",
            Steer,
            # By luck, an actor that is stuck beats random actions. It cannot reach the target.
            {"agent.kind": "td3", "learn.lr": 5, "steps": 2000, "target_return": -1},
            "values of action lie at a bound",
        ),
        (
            "worse_than_random",
            Guess,
            {**LEARNS, "eval.env_kwargs.pay": -1, "eval.every": 9999},
            "-",
        ),
        ("collapsed", Guess, LEARNS | {"agent.kind": Unlearning, "steps": 2500}, "last 5"),
        ("no_better_than_random", Indifferent, {}, "returns 55 over 2 episodes"),
        (
            "waits_for_simulator",
            Guess,
            {"env.kwargs.pause": 0.01, "steps": 220, "eval.episodes": 0},
            "learner waits",
        ),
    ],
)
def test_a_run_with_a_fault_is_diagnosed(trainer, code, env, settings, evidence):
    job = trainer(env, settings).train_async()
    [result] = job.result()
    assert evidence in {finding.code: finding.message for finding in job.diagnose()}[code]
    assert job.diagnose() == result.findings


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Guess, {"env.kwargs.centre": 500}),
        (Guess, {"env.kwargs.pay": 1e-4}),
        (Guess, {"env.kwargs.pay": 1e4, "env.normalize_obs": False}),
        (Steer, {}),
        (Steer, {"env.kwargs.pushes": True, "agent.kind": "td3"}),
    ],
)
def test_a_healthy_run_has_no_finding(trainer, env, settings):
    job = trainer(env, LEARNS | settings).train_async()
    *_, last = job
    assert last.best_return > last.random_return and job.diagnose() == []


def test_values_that_diverge_on_recorded_rows_are_found(trainer, name):
    trainer(Guess, LEARNS | {"steps": 300, "agent.kind": Undiscounted}).train()
    offline = {"from_run": name, "collect.collectors": 0, "steps": None, "learner_steps": 300}
    settings = LEARNS | offline | {"agent.kind": Undiscounted, "learn.lr": 0.05}
    [result] = trainer(Guess, settings, run=f"{name}-offline").train()
    assert "can sum to no more than 2" in result.findings[0].message


def test_relabelled_rows_have_rewards_where_real_ones_have_none(trainer):
    [result] = trainer(f"{ROOT}/examples/bit_flipping.py:BitFlipping", {"steps": 400}).train()
    assert codes(result.findings) == ["no_better_than_random"]


def test_one_episode_is_not_set_against_the_random_score(trainer):
    settings = LEARNS | {"eval.env_kwargs.pay": -1, "eval.episodes": 1}
    assert trainer(Guess, settings).train()[0].findings == []


def test_a_run_that_fails_by_diverging_says_so(trainer):
    settings = {"env.kwargs.width": 1e37, "env.normalize_obs": False, "collect.initial_priority": 1}
    with pytest.raises(RunFailedError, match="diverged") as failure:
        trainer(Guess, settings).train()
    assert "values_diverged" in codes(failure.value.results[0].findings)


def test_a_task_that_was_mended_is_judged_as_it_now_is(trainer, url, name, tmp_path):
    settings = LEARNS | {"env.kwargs.pay": 0, "steps": 400}
    assert codes(trainer(Guess, settings).train()[0].findings) == ["no_reward"]
    job = Trainer.resume(name, steps=2500, set={"env.kwargs.pay": 1}, url=url, home=tmp_path)
    assert job.result()[0].findings == []


def test_a_low_return_is_no_finding_early_in_a_run(new_run):
    def score(mean):
        rates = dict.fromkeys(("length_mean", "success_rate", "failure_rate", "timeout_rate"))
        return Score(episodes=10, return_mean=mean, return_std=1, **rates)

    record = new_run().record

    def evidence(progress):
        shares = {"learner": {"waiting": 0}}
        last = Event(run="a", state="running", learner_steps=5000, progress=progress)
        last = last.model_copy(update={"time_shares": shares})
        return Evidence(record, last, [last], [], score(-50), score(0))

    assert findings_in(evidence(0.1)) == [] and "too early" in blind_spot(evidence(0.1))
    assert codes(findings_in(evidence(0.6))) == ["worse_than_random"]


def score_of(returns):
    return scoring.score_of([Episode(float(total), 10, None) for total in returns])


@pytest.mark.parametrize(
    ("greedy", "random", "found"),
    [
        ([500, 147, 160], [20, 36, 52], None),
        ([-20, -300, 10], [20, 36, 52], None),
        ([0] * 19 + [1], [0] * 20, None),
        ([260, 269, 278], [20, 36, 52], []),
        ([9, 9, 10], [20, 26, 32], ["worse_than_random"]),
        ([19, 34, 50] * 7, [20, 36, 52] * 7, ["no_better_than_random"]),
    ],
)
def test_a_return_is_found_wanting_only_on_evidence(new_run, greedy, random, found):
    """`found` is None where the episodes are too few to tell."""
    last = Event(run="a", state="finished", learner_steps=5000, progress=1)
    last = last.model_copy(update={"time_shares": {"learner": {"waiting": 0}}})
    evidence = Evidence(new_run().record, last, [last], [], score_of(greedy), score_of(random))
    assert codes(findings_in(evidence)) == (found or [])
    assert ("too few episodes to judge" in str(blind_spot(evidence))) == (found is None)


def test_few_episodes_of_a_good_policy_do_not_make_its_full_force_a_fault(new_run):
    pushing = {"action": ActionSpread(at_bounds=0.9)}
    last = Event(run="a", state="finished", learner_steps=5000, progress=1, actions=pushing)
    scores = score_of([500, 147, 160]), score_of([20, 36, 52])
    assert findings_in(Evidence(new_run().record, last, [last], [], *scores)) == []


def test_the_bounds_on_a_difference_are_welchs():
    ours, theirs = [500, 147, 160, 90, 310], [20, 36, 52]
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval(0.9)
    joined = pooled([score_of(ours[:1]), score_of(ours[1:])])
    assert difference_bounds(joined, score_of(theirs), 0.95) == pytest.approx(tuple(expected))


def test_a_group_tells_a_shared_fault_once(trainer, name):
    *_, last = trainer(Guess, {"env.kwargs.pay": 0, "steps": 300}, runs=2).train_async()
    assert outcomes(last).count("no_reward") == 1
    assert f"{name}-0: no_reward (also {name}-1)" in outcomes(last)


def test_train_prints_the_findings_and_diagnose_gives_them_as_json(commands, url, name):
    cli = commands(REPLAYFLOW_REDIS_URL=url)
    flags = ("--local", "--run", name, "--steps", 600, "--set", "env.max_episode_steps=20")
    out = cli("train", "MountainCar-v0", *flags, "--target-return", 0, *QUICK_FLAGS).out
    [finding] = cli.json("diagnose", name)
    assert (finding["run"], finding["code"]) == (name, "no_reward")
    assert finding["message"] in out and finding["remedy"] in out
