"""Datasets that Minari itself writes and reads."""

import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Config, load_policy
from replayflow.pipeline.model.exporting import export_policy
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs.run import Run, is_taken
from tests.support.probes import stored_rows
from tests.support.recording import ID, SOURCE, collect
from tests.support.simulators.basic import Counting, Masked, Sampled
from tests.support.simulators.goals import Walk

OFFLINE = {"preload": SOURCE, "collect.collectors": 0, "steps": None, "learner_steps": 20}


class Joint(Counting):
    action_space = spaces.Dict(
        dials=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 9, (2,))]),
        pick=spaces.Discrete(3, start=5),
    )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_episodes_get_n_step_returns(new_run, store, name, datasets, data_format):
    collect(Counting(terminates=True), 2, data_format=data_format)
    new_run({"preload": datasets / ID, "agent.gamma": 0.5, "agent.n_step": 2}, Counting)
    rows = stored_rows(store, name)
    assert rows["reward"].tolist() == [2, 4, 4] * 2
    assert rows["next_obs"].ravel().tolist() == [2, 3, 3] * 2
    assert rows["discount"].tolist() == [0.25, 0, 0] * 2


@pytest.mark.parametrize("env", [Sampled, Masked, Joint])
def test_every_space_goes_in_and_comes_out(trainer, new_run, store, name, tmp_path, env):
    recorded = collect(env(), record_infos=True)
    (result,) = trainer(env, OFFLINE).train()
    assert (result.state, result.learner_steps) == ("finished", 20)
    run = Run.open(store, name)
    actions = [run.record.spaces.actions.flatten(episode.actions) for episode in recorded]
    for key in actions[0]:
        assert np.array_equal(
            stored_rows(store, name)[key], np.concatenate([a[key] for a in actions])
        )

    for out in (tmp_path / "steps.npz", tmp_path / "folder"):
        evaluate(run, "last", 3, 0, out)
        new_run({"preload": out}, env, f"{name}-{out.stem}")
    ours, theirs = (stored_rows(store, f"{name}-{stem}") for stem in ("steps", "folder"))
    assert all(np.array_equal(ours[key], theirs[key]) for key in ours)
    written = minari.MinariDataset(tmp_path / "folder" / "data")
    assert (written.observation_space, written.action_space) == (
        recorded.observation_space,
        recorded.action_space,
    )


def test_episodes_with_goals_are_relabelled_under_their_own_infos(new_run, store, name):
    env = Walk()
    env.reset = lambda **_: (Walk.reset(env)[0], {"prize": 0})  # Minari wants the same keys.
    collect(env, 1, record_infos=True)
    new_run({"preload": SOURCE, "agent.n_step": 1, "replay.hindsight": 4}, Walk)
    rows = stored_rows(store, name)
    goal, place, time = (
        rows[key].ravel()
        for key in ("obs.desired_goal", "next_obs.achieved_goal", "obs.observation")
    )
    assert (len(goal), np.count_nonzero(goal == 9)) == (15, 3)
    assert rows["reward"].tolist() == ((goal == place) * 2**time).tolist()


def test_a_written_dataset_opens_in_minari_with_its_environment(trainer, store, name):
    settings = {"steps": 300, "env.kwargs": {"g": 5.0}, "env.max_episode_steps": 7}
    settings["env.wrappers"] = ["gymnasium.wrappers:TimeAwareObservation"]
    trainer("Pendulum-v1", settings).train()
    score = evaluate(run := Run.open(store, name), "last", 3, 0, Path(SOURCE))
    dataset = minari.load_dataset(ID)
    assert ID in minari.list_local_datasets()
    assert (dataset.total_episodes, dataset.total_steps) == (3, 21)
    assert np.mean([one.rewards.sum() for one in dataset]) == pytest.approx(score.return_mean)
    env = dataset.recover_environment()
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (5, 7)
    assert env.observation_space == dataset.observation_space
    assert plan(Config.load(preload=SOURCE)).config.env.model_dump() == run.config.env.model_dump()
    with pytest.raises(ValueError, match="exists already"):
        evaluate(run, "last", 1, 0, Path(SOURCE))
    assert minari.load_dataset(ID).total_episodes == 3


def test_without_env_the_datasets_own_is_used(trainer, store, name):
    collect(gymnasium.make("CartPole-v1", max_episode_steps=6, sutton_barto_reward=True))
    (result,) = trainer(None, OFFLINE).train()
    env = Run.open(store, name).config.env
    assert (env.id, env.max_episode_steps) == ("CartPole-v1", 6)
    assert result.eval_return == 0  # This reward is 0 until the pole falls.


@pytest.mark.parametrize("spec", [None, {"id": "Gone-v0", "entry_point": "os:abort"}])
def test_a_dataset_without_a_simulator_trains_and_exports(
    trainer, store, name, url, tmp_path, datasets, spec
):
    collect(Counting())
    if spec:
        edit_metadata(datasets, env_spec=json.dumps(spec | {"additional_wrappers": []}))
    with pytest.raises(ValueError, match="Give ENV"):
        trainer(None, {"preload": SOURCE}).train()
    with pytest.warns(UserWarning, match="no episode is played"):
        (result,) = trainer(None, OFFLINE | {"eval.episodes": 0}).train()
    assert (result.state, result.learner_steps, result.eval_return) == ("finished", 20, None)
    assert load_policy(name, url=url, home=tmp_path).act(np.float32([1])) in (0, 1)
    export_policy(load_model(Run.open(store, name), "best"), tmp_path / "policy.pt2")
    assert (tmp_path / "policy.pt2").stat().st_size


def edit_metadata(datasets, **changes):
    file = datasets / ID / "data" / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("rewards", [1, np.nan, 1], "reward is NaN in episode 1, step 1"),
        ("actions", [0, 0, 2], "action is 2 in episode 1, step 2; expected from 0 to 1"),
        ("observations", np.zeros((3, 1)), "episode 1: obs has 3 values; expected 4"),
        ("observations", np.zeros((4, 2)), r"episode 1: obs has shape \(4, 2\)"),
        ("terminations", [True, False, True], "terminated is True in episode 1, step 0"),
        ("truncations", None, "episode 1 of .*truncations"),
    ],
)
def test_a_bad_episode_is_named_and_nothing_is_stored(
    trainer, store, name, datasets, field, values, message
):
    collect(Counting())
    with h5py.File(datasets / ID / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1"][field]
        if values is not None:
            file["episode_1"][field] = values
    with pytest.raises(ValueError, match=message):
        trainer(Counting, OFFLINE).train()
    assert not is_taken(store, name)


def test_a_dataset_that_does_not_fit_is_refused(trainer, datasets):
    collect(Masked())
    for env, source, message in [
        (Counting, SOURCE, r"action is from \[10.0\] to \[12.0\], but the environment's is from"),
        (Masked, SOURCE, "episode 0 has no infos.*record_infos=True"),
        (Masked, "minari:lab/other-v0", "minari download lab/other-v0"),
        (Masked, "minari:../lab", "a Minari id is"),
        (Masked, datasets, "no Minari dataset"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer(env, {"preload": source}).train()


def test_metadata_that_hides_episodes_is_refused(trainer, datasets):
    collect(Counting())
    edit_metadata(datasets, total_episodes=2)
    with pytest.raises(ValueError, match="9 total_steps, but its 2 episodes have 6"):
        trainer(Counting, OFFLINE).train()


class Lenient(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info.get("prize", 0) * bool(achieved_goal == desired_goal)


def test_a_goal_function_that_misses_an_info_is_told_how_to_record_it(new_run, store, name):
    collect(Walk())
    with pytest.raises(ValueError, match=f"(?s){SOURCE}.*record_infos=True.*KeyError"):
        new_run(OFFLINE, Walk)
    assert not is_taken(store, name)
    with pytest.warns(UserWarning, match=r"look for info\['prize'\]"):
        new_run(OFFLINE, Lenient)


def test_recorded_sequences_count_towards_the_warm_up_as_steps(trainer):
    collect(Counting(length=20), 15)
    (result,) = trainer(
        Counting, {"preload": SOURCE, "agent.memory": 4, "steps": 64, "learn.batch_size": 2}
    ).train()
    assert result.learner_steps > 0
