"""Whole runs on environments with several agents."""

import av
import numpy as np
import pytest

from replayflow import Trainer, load_policy
from replayflow.pipeline.roles import self_play
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run
from tests.support.commands import ROOT

FILE = f"{ROOT}/tests/support/simulators/agents.py"
NIM, SHIFTS, PERFECT = (f"{FILE}:{name}" for name in ("Nim", "Shifts", "perfect"))


def games(info):
    return [info[f"game.{name}"].share for name in ("wins", "draws", "losses")]


def test_self_play_solves_nim_and_is_compared_from_both_sides(trainer, url, name, tmp_path):
    settings = {"steps": 4000, "learn.samples_per_insert": 16, "eval.episodes": 50}
    (result,) = (job := trainer(NIM, settings).train_async()).result()
    assert games(result.eval_info)[0] > 0.7 and not result.findings
    policy = load_policy(name, "last", url=url, home=tmp_path)
    assert policy.act(np.array([2, 4, 5, 7, 8])).tolist() == [1, 0, 1, 0, 1]
    # Whoever moves first from a pile of 7 wins, unless it errs.
    conditions = {"env.kwargs.pile": 7, "eval.opponent": PERFECT}
    with pytest.warns(UserWarning, match="those are one game"):
        lines = job.compare(PERFECT, f"{FILE}:take_one", checkpoint="last", set=conditions)
    assert [games(one.info) for one in lines] == [[0.5, 0, 0.5], [0.5, 0, 0.5], [0, 0, 1]]


def test_a_resumed_run_draws_opponents_from_before_the_resume(
    trainer, store, url, name, tmp_path, monkeypatch
):
    trainer(NIM, {"steps": 1000, "learn.snapshot_every": 250}).train()
    before = checkpoints.snapshot_versions(Run.open(store, name))
    Trainer.resume(name, steps=1500, url=url, home=tmp_path).result()
    run, drawn = Run.open(store, name), set()
    monkeypatch.setattr(self_play, "_BLOCKS_PER_DRAW", 1)
    pool = self_play.OpponentPool(run, np.random.default_rng(0))
    for _ in range(40):
        pool.count_block()
        drawn.add(pool._opponent.dump_weights())
    assert len(before) >= 3
    assert {checkpoints.nearest_snapshot(run, steps).data for steps in before} < drawn


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (NIM, {"env.kwargs.mask": "info", "eval.limits": {"game.losses": 1}}),
        (NIM, {"env.kwargs.mask": "obs", "agent.memory": 4}),
        (SHIFTS, {"env.kwargs.continuous": True, "eval.limits": {"cost": 9}}),
        (f"{FILE}:Foreman", {"env.agents": "a0", "env.others": f"{FILE}:take_one"}),
    ],
)
def test_a_run_trains_and_resumes(trainer, url, name, tmp_path, env, settings):
    trainer(env, settings | {"steps": 400}).train()
    (result,) = Trainer.resume(name, steps=900, url=url, home=tmp_path).result()
    assert result.env_steps >= 900 and result.learner_steps > 0


def test_several_collectors_play_a_game_under_prefect(trainer):
    settings = {"collect.collectors": 2, "steps": 2000, "eval.baseline": PERFECT}
    (result,) = trainer(NIM, settings, local=False).train_async().result()
    assert result.state == "finished" and result.learner_steps > 0
    assert sum(games(result.eval_info)) == pytest.approx(1)
    assert games(result.baseline_info)[0] > 0.7


def test_a_run_and_its_export_can_be_the_opponent(trainer, cli, name):
    masked = {"env.kwargs.mask": "info", "steps": 400}
    trainer(NIM, masked).train()
    cli("export", name, "--out", "nim.onnx")
    plain = "compare", "random", f"{FILE}:take_one", "--env", NIM, "--set", "env.kwargs.mask=info"
    of_run, of_export, of_random = (
        cli(*plain, "--set", f"eval.opponent={opponent}", "--json").out
        for opponent in (name, "nim.onnx", "random")
    )
    assert of_run == of_export != of_random
    trainer(NIM, masked | {"env.others": name}, run=f"{name}-a").train()


@pytest.mark.parametrize("key", ["env.others", "eval.opponent"])
def test_an_opponent_that_cannot_play_is_refused_at_the_start(trainer, key):
    with pytest.raises(ValueError, match=f"{key}: .*expected a choice from 0 to 1"):
        trainer(NIM, {key: lambda pile: 5}).train()


class Counter:
    """Takes the action 1 at the second of its own turns alone."""

    def reset(self):
        self.turns = 0

    def __call__(self, obs):
        self.turns += 1
        assert self.turns == obs[1] + (obs[0] < 2)
        return int(self.turns == 2)


@pytest.mark.filterwarnings("ignore:The simulator gives the same episode")
def test_a_teams_episodes_are_compared_filmed_and_recorded_by_agent(trainer, cli, name):
    (job := trainer(SHIFTS, {"steps": 400}).train_async()).result()
    _, counted = job.compare(Counter, episodes=3)
    assert (counted.return_mean, counted.info["cost"].mean) == (34 + 1, 3)
    cli("evaluate", name, "--episodes", 2, "--video", "team.mp4", "--out", "steps.npz")
    with av.open(cli.folder / "team.mp4") as video:
        assert len(list(video.decode())) == 2 * 5
    steps = np.load(cli.folder / "steps.npz")
    assert sorted(np.bincount(steps["episode"])) == [2, 2, 3, 3, 4, 4]
    assert ((steps["next_obs"] - steps["obs"]) == [0, 1]).all()
    offline = {"collect.collectors": 0, "steps": None, "learner_steps": 20}
    trainer(SHIFTS, offline | {"preload": str(cli.folder / "steps.npz")}, run=f"{name}-a").train()


def test_check_env_says_who_would_learn(cli):
    assert "x, o take turns. They are taken for opponents" in cli("check-env", NIM).out
    assert "act at once. One policy would play all of them" in cli("check-env", SHIFTS).out
