"""Whole runs on observations with sets."""

import numpy as np
import pytest

from replayflow import RunFailedError, Trainer, load_policy
from replayflow.pipeline.replay.table import Table
from tests.support.commands import ROOT
from tests.support.simulators.sets import Auction, auctions, dearest

FILE = f"{ROOT}/tests/support/simulators/sets.py"
PICKS = {"env.picks": "lots"}


def test_it_learns_to_pick_and_does_so_in_larger_sets(trainer, url, name, tmp_path):
    settings = PICKS | {"steps": 4000, "learn.samples_per_insert": 8, "agent.gamma": 0.5}
    trainer(Auction, settings).train()
    policy, larger = load_policy(name, url=url, home=tmp_path), Auction(most=30)
    offers = [obs for seed in range(60) if len((obs := larger.reset(seed=seed)[0])["lots"]) > 8]
    # The prices are uniform over a range of 1, so a random pick loses over 0.4.
    prices = [obs["lots"][[dearest(obs), policy.act(obs)], 0] for obs in offers]
    assert -np.diff(prices).mean() < 0.1


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Auction, PICKS | {"env.kwargs.mask": "info", "env.max_set_size": 7}),
        (Auction, PICKS | {"env.kwargs.mask": "obs", "learn.backend": "torch"}),
        (auctions, PICKS | {"eval.baseline": f"{FILE}:dearest"}),
        (Auction, {"env.kwargs.continuous": True, "agent.kind": "sac"}),
        (Auction, {"env.kwargs.continuous": True, "agent.kind": "td3", "agent.memory": 4}),
    ],
)
def test_a_run_trains_and_resumes(trainer, url, name, tmp_path, env, settings):
    trainer(env, settings | {"steps": 400}).train()
    (result,) = Trainer.resume(name, steps=700, url=url, home=tmp_path).result()
    assert result.env_steps >= 700 and result.learner_steps > 0


@pytest.mark.filterwarnings("ignore:These settings differ")
def test_a_larger_set_fails_the_run_and_the_next_can_go_on_from_it(trainer, name):
    settings = {"env.kwargs": {"continuous": True}, "env.max_set_size": 4, "steps": 400}
    trainer(Auction, settings).train()
    larger = settings | {"env.kwargs": {"continuous": True, "most": 9}, "from_run": name}
    with pytest.raises((ValueError, RunFailedError), match=r"env\.max_set_size is 4"):
        trainer(Auction, larger, run=f"{name}-a").train()
    with pytest.raises(ValueError, match="the stored rows were made with it"):
        trainer(Auction, larger | {"env.max_set_size": 9}, run=f"{name}-b").train()
    trainer(
        Auction, larger | {"env.max_set_size": 9, "fresh_replay": True}, run=f"{name}-c"
    ).train()


@pytest.mark.filterwarnings("ignore:These settings differ")
def test_a_run_that_picks_is_scored_and_goes_on_with_a_larger_action(trainer, cli, name):
    trainer(f"{FILE}:Auction", PICKS | {"steps": 400}).train()
    larger = ("--set", "env.kwargs.most=9", "--set", "env.max_set_size=9")
    cli("evaluate", name, *larger, "--out", "steps.npz")
    assert np.load(cli.folder / "steps.npz")["action"].max() > 3
    settings = {"env.kwargs.most": 9, "from_run": name, "fresh_replay": True, "steps": 400}
    trainer(f"{FILE}:Auction", PICKS | settings, run=f"{name}-a").train()


def test_padding_costs_the_replay_next_to_nothing(trainer, store, name):
    def stored_bytes(slots):
        settings = PICKS | {"env.max_set_size": slots, "learn.start_rows": 1000}
        trainer(Auction, settings, run=f"{name}-{slots}").train()
        (shard,) = Table.open(store, f"{name}-{slots}").layout.shards
        return store.call("MEMORY", "USAGE", shard.rows, "SAMPLES", 0)

    # Uncompressed, a row's two sets would grow from 576 bytes to 6,144.
    assert stored_bytes(256) < 1.3 * stored_bytes(24) < 1000 * 400


def test_episodes_are_recorded_and_preloaded_but_not_through_minari(trainer, cli, name):
    trainer(f"{FILE}:Auction", PICKS | {"steps": 400}).train()
    cli("evaluate", name, "--episodes", 60, "--out", "steps.npz")
    assert "cannot hold the set obs.lots" in cli("evaluate", name, "--out", "steps", status=2).err
    offline = {"preload": str(cli.folder / "steps.npz"), "collect.collectors": 0, "steps": None}
    settings = PICKS | offline | {"learner_steps": 20}
    (result,) = trainer(f"{FILE}:Auction", settings, run=f"{name}-a").train()
    assert result.learner_steps == 20
