"""A run that begins with recorded rows."""

import numpy as np
import pytest

from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.run import Run, is_taken
from tests.support.simulators.basic import Masked, Sampled


def exported(store, name, folder):
    export_replay(Table.open(store, name), folder / f"{name}.npz")
    return dict(np.load(folder / f"{name}.npz"))


def one_step(**changes):
    arrays = {
        "obs": np.asfortranarray(np.arange(20.0).reshape(5, 4)),
        "action": np.float32([[0], [1], [0], [1], [0]]),
        "reward": np.int8([1, 2, 3, 4, 5]),
        "next_obs": np.ones((5, 4), ">f2"),
        "terminated": np.array([0, 1, 0, 0, 0]),
        "truncated": np.array([False, False, False, True, False]),
    }
    return {name: values for name, values in (arrays | changes).items() if values is not None}


@pytest.mark.parametrize("env", ["CartPole-v1", Sampled, Masked])
def test_export_preload_export_gives_the_same_rows_and_priorities(
    trainer, new_run, store, name, tmp_path, env
):
    trainer(env, {"steps": 500, "replay.alpha": 0.3}).train()
    first = exported(store, name, tmp_path)
    only_loading = {
        "preload": tmp_path / f"{name}.npz",
        "collect.collectors": 0,
        "learner_steps": 0,
    }
    trainer(env, {**only_loading, "steps": None}, run=f"{name}2").train()
    again = exported(store, f"{name}2", tmp_path)
    assert len(set(first["priority"])) > 10 and first.keys() == again.keys()
    assert all(np.array_equal(first[key], again[key]) for key in first)


def test_one_step_arrays_in_any_dtype_that_converts(new_run, store, name, tmp_path):
    np.savez_compressed(tmp_path / "demo.npz", **one_step())
    new_run({"preload": tmp_path / "demo.npz", "agent.gamma": 0.5})
    rows = exported(store, name, tmp_path)
    assert rows["obs"].tolist() == np.arange(20).reshape(5, 4).tolist()
    assert rows["action"].tolist() == [0, 1, 0, 1, 0]
    assert rows["discount"].tolist() == [0.5, 0, 0.5, 0.5, 0.5]


def test_recorded_episodes_train_with_no_collector(trainer, store, name, tmp_path):
    trainer(settings={"steps": 300}).train()
    evaluate(Run.open(store, name), "best", 3, 0, tmp_path / "played.npz")
    offline = {"preload": tmp_path / "played.npz", "collect.collectors": 0, "steps": None}
    (result,) = trainer(settings={**offline, "learner_steps": 50}, run=f"{name}2").train()
    assert (result.state, result.env_steps, result.learner_steps) == ("finished", 0, 50)
    with pytest.raises(ValueError, match="give --learner-steps"):
        trainer(settings=offline, run=f"{name}3").train()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": None}, "has no array 'reward'"),
        ({"terminated": None}, "has no array 'terminated'"),
        ({"obs": np.zeros((5, 3))}, r"obs has shape \(5, 3\); expected \(rows, 4\)"),
        ({"reward": np.zeros(4)}, "reward has 4 rows, but obs has 5"),
        ({"action": np.array([0, 0, 0, 2, 0])}, "action is 2 in row 3; expected from 0 to 1"),
        ({"action": np.array([0, 0.5, 0, 0, 0])}, "action is 0.5 in row 1"),
        ({"reward": np.array([0, 0, 0, 0, np.nan])}, "reward is NaN in row 4"),
        ({"reward": np.array([1e300, 0, 0, 0, 0])}, "reward is 1e.300 in row 0.*float32"),
        ({"terminated": np.array([0, 0, 2, 0, 0])}, "terminated is 2 in row 2"),
        ({"priority": np.array([1, -1, 1, 1, 1])}, "priority is -1.0 in row 1"),
        (
            {"terminated": None, "done": np.ones(5), "discount": np.full(5, 0.9)},
            "no array 'terminated'",
        ),
        ({"discount": np.ones(5)}, "discount is 1.0 in row 0; expected gamma"),
        ({"reward": np.array([{}] * 5)}, "reward has dtype object"),
    ],
)
def test_a_bad_file_is_named_with_its_row_and_nothing_is_stored(
    trainer, store, name, tmp_path, changes, message
):
    np.savez(tmp_path / "bad.npz", **one_step(**changes))
    with pytest.raises(ValueError, match=message):
        trainer(settings={"preload": tmp_path / "bad.npz"}).train()
    assert not is_taken(store, name)


def test_a_file_that_is_cut_short_is_refused(trainer, tmp_path):
    np.savez(file := tmp_path / "cut.npz", **one_step())
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"cut\.npz is not a sound"):
        trainer(settings={"preload": file}).train()
