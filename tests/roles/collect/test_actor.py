"""Actors against a real Redis, with the learner stepped by hand."""

import subprocess
import sys
import warnings
from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Actor, Config, ExternalEnv, Trainer, load_policy
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay.inserting import Inserter
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.catalog import remove
from replayflow.pipeline.runs.diagnosis.findings import diagnose
from replayflow.pipeline.runs.lease import take_over
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.services.workspace import Workspace
from tests.support.probes import checkpoint_steps, stored_rows
from tests.support.servers import wait_for
from tests.support.simulators.basic import Counting

ROBOT = ExternalEnv(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3, start=1))
SMALL = {"agent.hidden": [8], "learn.start_rows": 50, "learn.batch_size": 16, "agent.gamma": 0.5}


@pytest.fixture
def external(url, name, tmp_path):
    def make(settings=(), env=ROBOT, url=url, name=name):
        workspaces.append(Workspace(url, tmp_path))
        config = Config.load(env=env, set={**SMALL, **dict(settings)})
        return create(workspaces[-1], plan(config, name))

    workspaces = []
    yield make
    for workspace in workspaces:
        workspace.close()


def join(run):
    return Actor.join(run.name, url=run.store.url)


def play(actor, first, steps, info=None):
    """Plays one episode, whose observations count up from `first`, and returns its actions."""
    actions = [actor.begin([first], info=info)]
    actions += [actor.step([first + n], 1, info=info) for n in range(1, steps)]
    actor.end([first + steps], 1, info=info)
    return actions


def event_of(run):
    return reports.current_event(run, Table.open(run.store, run.name))


def test_rows_steps_and_episodes_are_a_collectors(external):
    run = external({"agent.n_step": 2})
    with join(run) as actor:
        actor.begin([0])
        second = actor.step([1], 4, taken=3)
        actor.end([2], 8, info={"is_success": True})
        actor.begin([10])
        actor.end([11], 2, terminated=False, taken=1)
    rows = stored_rows(run.store, run.name)
    assert rows["obs"].ravel().tolist() == [0, 1, 10]
    assert rows["next_obs"].ravel().tolist() == [2, 2, 11]
    assert rows["action"].tolist() == [3, second, 1]
    assert rows["reward"].tolist() == [4 + 0.5 * 8, 8, 2]
    assert rows["discount"].tolist() == [0, 0, 0.5]
    event = event_of(run)
    assert (event.env_steps, event.episodes, event.return_mean) == (3, 2, 7)
    assert (event.success_rate, event.timeout_rate) == (0.5, 0.5)


def test_a_refused_call_stores_nothing(external):
    run = external()
    with join(run) as actor:
        with pytest.raises(ValueError, match="Call begin first"):
            actor.step([0], 0)
        actor.begin([0], info={"action_mask": [1, 1, 0]})
        with pytest.raises(ValueError, match="expected true or false"):
            actor.end([1], 0, {"is_success": True})
        for message, obs, reward, options in [
            ("obs has shape", [1, 2], 0, {}),
            ("obs is NaN", [np.nan], 0, {}),
            ("reward is NaN", [1], np.nan, {}),
            ("taken has action 4", [1], 0, {"taken": 4}),
            ("the last mask forbids", [1], 0, {"taken": 3}),
            ("info must be a dict", [1], 0, {"info": [1]}),
            ("allows no action", [1], 0, {"info": {"action_mask": [0, 0, 0]}}),
        ]:
            with pytest.raises(ValueError, match=message):
                actor.step(obs, reward, **options)
        actor.end([5], 1)
    rows = stored_rows(run.store, run.name)
    assert (rows["obs"].tolist(), rows["next_obs"].tolist()) == ([[0]], [[5]])


def test_a_refused_calls_mask_does_not_make_the_policy_need_masks(external):
    run = external()
    with join(run) as actor:
        actor.begin([0])
        with pytest.raises(ValueError, match="reward is NaN"):
            actor.step([1], np.nan, info={"action_mask": [1, 1, 0]})
        actor.end([1], 1)
    assert event_of(run).env_steps == 1 and not run.state().masked


def test_it_takes_up_new_weights_and_honours_masks(external):
    run = external({"collect.exploration": 0, "learn.lr": 0.05, "agent.n_step": 1})
    with join(run) as actor, closing(Worker(run, WorkerId("learner"))) as learner:
        for number in range(150):
            actor.begin([0])
            actor.end([0], number % 3 == 2, taken=1 + number % 3)
        wait_for(lambda: event_of(run).env_steps == 150)
        while learner.step() is Activity.WORKED:
            pass
        wait_for(lambda: {actor.begin([0]) for _ in range(10)} == {3})
        assert load_policy(run.name, url=run.store.url).act([0]) == 3
        assert 3 not in play(actor, 0, 10, {"action_mask": [1, 1, 0]})
    assert load_model(run, "last").spaces.mask == "action_mask"


def test_rows_outlast_a_restart_of_redis_and_a_full_buffer_is_counted(external, own_redis, caplog):
    server = own_redis("--appendonly", "yes")
    run = external({"replay.capacity": 100}, url=server.url)
    with join(run) as actor:
        play(actor, 0, 10)
        wait_for(lambda: event_of(run).env_steps == 10)
        server.kill()
        for first in range(10, 310, 10):
            play(actor, first, 10)
        wait_for(lambda: "drops its oldest rows" in caplog.text)
        server.start()
    event, inserted = event_of(run), Table.open(run.store, run.name).counters().inserted
    assert event.dropped_rows > 0 and inserted + event.dropped_rows == 310
    assert [finding.code for finding in diagnose(run, event)] == ["dropped_rows"]
    assert stored_rows(run.store, run.name)["obs"].ravel().tolist()[-90:] == list(range(220, 310))


def test_it_sees_the_end_joins_the_next_term_and_sees_a_deletion(external, url, tmp_path):
    run = external()
    with join(run) as actor, Workspace(url, tmp_path) as workspace:
        run.stop()
        reports.publish(run, reports.last_event(run, Table.open(run.store, run.name)))
        wait_for(lambda: actor.over)
        play(actor, 0, 5)
        run = take_over(run)
        wait_for(lambda: event_of(run).env_steps == 5 and not actor.over)
        remove(workspace, run)
        wait_for(lambda: actor.over)


def test_a_run_goes_from_a_simulator_to_actors_and_is_scored_in_one(external, trainer, name):
    shared = {"agent.hidden": [16], "agent.gamma": 0.99}
    trainer(settings={"steps": 300}).train()
    cartpole = ExternalEnv(spaces.Box(-9, 9, (4,)), spaces.Discrete(2))
    run = external(shared | {"from_run": name}, cartpole, name=f"{name}-real")
    assert stored_rows(run.store, run.name)["action_mask"].all()
    with pytest.raises(ValueError, match="Name a simulator"):
        evaluate(run, "best", 2, 0)
    assert evaluate(run, "best", 2, 0, changes={"env.id": "CartPole-v1"}).episodes == 2


@pytest.mark.parametrize("masked", [False, True])
def test_a_policy_from_logs_takes_masks_if_the_logs_have_them(external, tmp_path, masked):
    obs, mask = np.zeros((4, 1)), np.tile([1, 1, 0], (4, 1))
    masks = {"action_mask": mask, "next_action_mask": mask} if masked else {}
    steps = {"action": [1] * 4, "reward": [0] * 4, "terminated": [True] * 4}
    np.savez(tmp_path / "logs.npz", obs=obs, next_obs=obs, **steps, **masks)
    run = external({"preload": tmp_path / "logs.npz", "learner_steps": 2})
    with closing(Worker(run, WorkerId("learner"))) as learner:
        assert [learner.step(), learner.step()] == [Activity.WORKED, Activity.DONE]
    assert load_model(run, "last").spaces.mask == ("action_mask" if masked else None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"collect.collectors": 1}, "no collectors"),
        ({"target_return": 1}, "target_return goes by evaluations"),
        ({"env.max_episode_steps": 5}, "env.max_episode_steps cannot apply"),
        ({}, "cannot be --local"),
    ],
)
def test_what_needs_a_simulator_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        plan(Config.load(env=ROBOT, set=settings), local=True)


def test_a_whole_run_ends_with_its_actors_steps(
    url, name, tmp_path, prefect_environment, monkeypatch
):
    for variable, value in prefect_environment.items():
        monkeypatch.setenv(variable, value)
    config = Config.load(env=ROBOT, steps=300, set=SMALL)
    job = Trainer(config, run=name, url=url, home=tmp_path).train_async()
    with Actor.join(name, url=url) as actor:
        for first in range(0, 300, 10):
            play(actor, first, 10)
        (result,) = job.result(timeout=120)
        assert actor.over
    assert (result.state, result.env_steps, result.learner_steps) == ("finished", 300, 250)


class Slider(Counting):
    """Earns nothing, so a search for rewards never ends."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.0, *rest


@pytest.mark.parametrize(
    ("env", "rows"),
    [
        (Slider, 60),
        (Slider, 0),
        (ExternalEnv(Slider.observation_space, Slider.action_space), 60),
    ],
    ids=["after a simulator's warm-up", "during it", "a run of actors that is told to search"],
)
def test_it_never_holds_random_actions(external, env, rows):
    run = external(
        {"collect.exploration": 0, "collect.search_steps": 10**6, "agent.kind": "td3"}, env
    )
    with join(run) as actor:
        for _ in range(rows):
            play(actor, 0, 1)
    with join(run) as actor:
        actions = [actor.begin([0]), *(actor.step([0], 0) for _ in range(300))]
    assert len(np.unique(actions)) == 1


def test_a_run_that_has_learned_does_not_warm_up_again(external):
    run = external({"collect.exploration": 0})
    with join(run) as actor:
        assert {actor.begin([0]) for _ in range(100)} == {1, 2, 3}
    run.update(RunState(learner_steps=1))
    with join(run) as actor:
        assert len({actor.begin([0]) for _ in range(100)}) == 1


def test_a_full_redis_fails_the_run_and_the_rows_wait_for_its_resume(external, own_redis, caplog):
    server = own_redis()
    run = external(url=server.url)
    with join(run) as actor, closing(Worker(run, WorkerId("learner"))) as learner:
        play(actor, 0, 100)
        wait_for(lambda: event_of(run).env_steps == 100)
        assert learner.step() is Activity.WORKED
        server.client.config_set("maxmemory", 1)
        play(actor, 100, 10)
        wait_for(lambda: actor.over and run.signals().halted)
        assert "memory limit" in actor.error and actor.error in caplog.text
        play(actor, 110, 10)
        assert learner.step() is Activity.DONE
        last = reports.last_event(run, Table.open(run.store, run.name))
        assert (last.state, last.error) == ("failed", actor.error)
        assert checkpoint_steps(run.store, run.name) == last.learner_steps > 0
        reports.publish(run, last)
        server.client.config_set("maxmemory", 0)
        run = take_over(run)
        wait_for(lambda: event_of(run).env_steps == 120 and not actor.over)
        assert actor.error is None
    assert stored_rows(run.store, run.name)["obs"].ravel().tolist() == list(range(120))


def test_a_block_that_redis_takes_only_a_part_of_is_not_stored_twice(
    external, own_redis, monkeypatch
):
    server = own_redis()
    run = external({"replay.capacity": 200, "replay.shards": 4, "agent.n_step": 20}, url=server.url)
    send = Inserter._send

    def send_and_fill_up(*arguments):
        keys = send(*arguments)
        monkeypatch.undo()
        server.client.config_set("maxmemory", 1)
        return keys

    monkeypatch.setattr(Inserter, "_send", send_and_fill_up)
    with join(run) as actor:
        play(actor, 0, 15)
        wait_for(lambda: run.signals().halted)
        reports.publish(run, reports.last_event(run, Table.open(run.store, run.name)))
        server.client.config_set("maxmemory", 0)
        run = take_over(run)
    assert sorted(stored_rows(run.store, run.name)["obs"].ravel()) == list(range(15))
    assert event_of(run).env_steps == 15


def test_it_learns_of_a_redis_that_takes_no_write_at_all(external, own_redis):
    server = own_redis()
    run = external(url=server.url)
    with pytest.warns(UserWarning, match="5 rows are lost.*disk"), join(run) as actor:
        # A snapshot that cannot be saved makes Redis refuse writes, as a full disk does.
        (server.folder / "dump.rdb").mkdir()
        server.client.config_set("save", "3600 1")
        server.client.bgsave()
        wait_for(lambda: actor.over)
        play(actor, 0, 5)
        assert "disk" in actor.error


def test_rows_that_a_stopped_run_does_not_take_are_mentioned(external, name):
    run = external()
    with pytest.warns(UserWarning, match="5 rows are lost.*stopped"), join(run) as actor:
        run.stop()
        wait_for(lambda: actor.over)
        play(actor, 0, 5)
    finished = external(name=f"{name}-finished")
    with warnings.catch_warnings(action="error"), join(finished) as actor:
        finished.end("time")
        wait_for(lambda: actor.over)
        play(actor, 0, 5)


FORGETS_TO_CLOSE = """
import sys
from replayflow import Actor
actor = Actor.join(sys.argv[1], url=sys.argv[2])
actor.begin([0])
actor.step([1], 1)
"""


def test_an_actor_that_is_never_closed_sends_its_rows_as_the_program_ends(external, url):
    run = external()
    subprocess.run([sys.executable, "-c", FORGETS_TO_CLOSE, run.name, url], check=True)
    assert event_of(run).replay_size == 1
