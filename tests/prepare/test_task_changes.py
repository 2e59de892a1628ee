"""Which changes of the settings make a run's rows those of another task."""

import pytest

from replayflow.pipeline.config import changed
from replayflow.pipeline.prepare.task_changes import outdating_settings


@pytest.fixture
def outdating(new_run, tmp_path):
    """The settings that outdate the rows, between two sets of changes to one run's settings."""
    record = new_run().record.model_copy(update={"folder": str(tmp_path)})

    def between(*both):
        configs = (changed(record.config, changes) for changes in both)
        return outdating_settings(*(record.model_copy(update={"config": one}) for one in configs))

    return between


def test_a_simulator_is_its_file_however_that_is_named(outdating, tmp_path):
    easy, hard = (tmp_path / folder / "sim.py" for folder in ("easy", "hard"))
    for file in (easy, hard):
        file.parent.mkdir()
        file.touch()
    first, second = ({"env.id": f"{file}:Env"} for file in (easy, hard))
    assert outdating(first, second) == ["env.id"]
    assert outdating(first, {"env.id": f"{easy}:Other"}) == ["env.id"]
    assert outdating(first, {"env.id": "easy.sim:Env"}) == []
    assert outdating({"env.id": "Acrobot-v1"}, {"env.id": "CartPole-v1"}) == ["env.id"]
    easy.rename(hard)
    assert outdating(first, second) == []


def test_a_new_secret_is_no_new_task(outdating):
    first = {"env.kwargs": {"token": "first-token", "size": 1}}
    assert outdating(first, {"env.kwargs": {"token": "other-token", "size": 1}}) == []
    assert outdating(first, {"env.kwargs": {"token": "first-token", "size": 2}}) == ["env.kwargs"]
