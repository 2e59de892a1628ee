"""A simulator runs as it would in the user's own script."""

import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from gymnasium.envs.registration import WrapperSpec

from replayflow.pipeline.config.objects import IN_MEMORY
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from tests.support.commands import ROOT
from tests.support.instances import idle, planned, started, written
from tests.support.servers import wait_for
from tests.support.simulators.basic import Counting, Levers


def test_a_simulator_may_start_children_that_import_its_file(tmp_path):
    source = """
        def make():
            return gymnasium.vector.AsyncVectorEnv([one], context="spawn")

        def one():
            return Counting()
    """
    file = written(tmp_path / "random.py", source)
    with closing(started(f"{file}:make")) as stepper:
        assert idle(stepper).reward == [1]
        child = stepper.env.processes[0].pid
    assert not psutil.pid_exists(child)


def test_a_child_that_a_simulator_never_stops_ends_with_the_command(commands):
    source = """
        import multiprocessing, time

        def wait():
            time.sleep(1000)

        def make():
            multiprocessing.get_context("forkserver").Process(target=wait).start()
            return Counting()
    """
    command = commands(PYTHONPATH=str(ROOT))
    written(command.folder / "sim.py", source)
    assert not command("config", "sim.py:make").err
    wait_for(lambda: not command.processes())


def test_a_constructors_failure_comes_with_its_own_traceback(tmp_path):
    source = """
        def calibrate(gain):
            assert gain > 0

        def make():
            calibrate(0)
    """
    with pytest.raises(ValueError, match=r"(?s)in make.*in calibrate\s+assert gain > 0") as raised:
        planned(f"{written(tmp_path / 'sim.py', source)}:make")
    assert "recipe.py" not in str(raised.value)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from 3.14 on.")
def test_a_factory_may_be_annotated_with_names_that_only_type_checkers_import(tmp_path):
    file = written(tmp_path / "sim.py", "def make(length: Unknown = 2): return Counting(length)")
    assert planned(f"{file}:make", {"env.kwargs.length": 5}).config.env.kwargs == {"length": 5}


class Picky(Counting):
    def __init__(self, shape):
        assert shape == (1, {2: None})
        super().__init__(length=100)


@pytest.mark.parametrize("env_id", ["Corridor-v0", "CartPole-v1"])
def test_a_record_holds_all_that_the_script_registered(register, monkeypatch, env_id):
    clipped = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": 3})
    fields = {"kwargs": {"shape": (1, {2: None})}, "additional_wrappers": (clipped,)}
    register(env_id, entry_point=Picky, max_episode_steps=4, **fields)
    stored = planned(env_id, local=False).model_dump_json()
    monkeypatch.undo()
    stepper = start(Record.model_validate_json(stored).recipe, 1, 0)
    assert [idle(stepper).episodes for _ in range(4)][-1][0][:2] == (1 + 2 + 3 + 3, 4)


def test_a_registration_that_cannot_travel_trains_only_locally(register, monkeypatch):
    register("CartPole-v1", entry_point=lambda: Counting(1))
    with pytest.raises(ValueError, match="module:CartPole-v1, or train with local=True"):
        planned("CartPole-v1", local=False)
    recipe = planned("CartPole-v1").recipe
    del IN_MEMORY[recipe.settings.id]  # As for a later run of the script.
    assert idle(start(recipe, 1, 0)).episodes[0].length == 1
    monkeypatch.undo()
    with pytest.raises(ValueError, match="existed only in the process"):
        start(recipe, 1, 0)


def test_an_older_atari_id_gets_the_usual_preprocessing():
    record = planned("PongNoFrameskip-v4", {"collect.num_envs": 1})
    assert record.spaces.parts[0].shape == (4, 84, 84) and record.config.agent.clip_rewards
    stepper = start(record.recipe, 1, 0)
    first, second = (idle(stepper).info["frame_number"][0] for _ in range(2))
    assert second - first == 4


def test_a_simulator_has_the_runs_folder_wherever_it_is_evaluated(
    trainer, store, name, tmp_path, monkeypatch
):
    for folder, pays in (("a", "[1, 1]"), ("b", "[9, 9]")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "pays.txt").write_text(pays)
    monkeypatch.chdir(tmp_path / "a")
    trainer(Levers, {"env.kwargs.pays": "pays.txt", "steps": 100}).train()
    monkeypatch.chdir(tmp_path / "b")
    assert evaluate(Run.open(store, name), "best", 1, 0, Path("out.npz")).return_mean == 10
    assert (tmp_path / "b" / "out.npz").exists()


def test_a_simulators_change_of_folder_holds_for_it_alone(tmp_path, monkeypatch):
    source = """
        os.chdir(Path(__file__).parent)

        class Env(Counting):
            def __init__(self):
                super().__init__()
                os.chdir("assets")

            def step(self, action):
                assert Path.cwd().name == "assets"
                return super().step(action)
    """
    written(tmp_path / "sim" / "env.py", source)
    (tmp_path / "sim" / "assets").mkdir()
    monkeypatch.chdir(tmp_path)
    record = planned("sim/env.py:Env")
    assert idle(start(record.recipe, 2, 0)).reward.tolist() == [1, 1]
    assert Path.cwd() == tmp_path == Path(record.folder)


def test_a_simulator_outlives_the_folder_that_it_was_started_in(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    stepper = started(Counting)
    (tmp_path / "gone").rmdir()
    assert idle(stepper).reward.tolist() == [1, 1]
