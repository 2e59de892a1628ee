"""No command replaces recorded data unasked, or another export's description."""

import json
import os

import minari
import numpy as np
import pytest

from replayflow.pipeline.model.formats import description_of
from replayflow.pipeline.replay.npz import write_npz
from replayflow.pipeline.replay.schema import Field
from tests.support.recording import ID, SOURCE
from tests.support.simulators.basic import Counting


@pytest.fixture
def job(trainer):
    (job := trainer(Counting, {"steps": 300}).train_async()).result()
    return job


def test_an_npz_is_replaced_only_by_force(job, tmp_path):
    job.evaluate(1, out=(file := tmp_path / "steps.npz"))
    # Nothing is played first, or the environment's refusal of this argument would come first.
    with pytest.raises(ValueError, match=r"steps\.npz exists already.*--force"):
        job.evaluate(2, out=file, set={"env.kwargs.unknown": 1})
    assert len(np.load(file)["reward"]) == 3
    job.evaluate(2, out=file, force=True)
    assert len(np.load(file)["reward"]) == 6


def test_the_commands_take_force(job, commands, url, tmp_path):
    (file := tmp_path / "rows.npz").write_text("the only copy")
    cli, export = commands(REPLAYFLOW_REDIS_URL=url), ("replay", "export", job.name, "--out", file)
    assert "--force" in cli(*export, status=2).err and file.read_text() == "the only copy"
    cli(*export, "--force")
    assert "priority" in np.load(file)
    cli("evaluate", job.name, "--episodes", 1, "--out", file, "--force")
    assert "episode" in np.load(file)


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    def parts():
        (tmp_path / "rows.npz").write_text("another command's")
        yield {"reward": np.zeros(1)}

    with pytest.raises(ValueError, match="exists already"):
        write_npz(tmp_path / "rows.npz", {"reward": Field((), "float32")}, parts())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["another command's"]


def test_force_replaces_a_dataset_and_nothing_else(job, datasets, tmp_path):
    job.evaluate(1, out=SOURCE)
    (notes := datasets / ID / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="--force"):
        job.evaluate(2, out=SOURCE)
    job.evaluate(2, out=SOURCE, force=True)
    assert (minari.load_dataset(ID).total_episodes, notes.read_text()) == (2, "mine")
    (tmp_path / "project" / "data").mkdir(parents=True)
    (tmp_path / "project" / "data" / "metadata.json").write_text("{}")
    with pytest.raises(ValueError, match="is no Minari dataset"):
        job.evaluate(1, out=tmp_path / "project", force=True)


def test_two_exports_of_one_stem_each_keep_a_description(job, tmp_path):
    job.export(tmp_path / "pol.pt2")
    first = (tmp_path / "pol.json").stat().st_ino
    job.export(tmp_path / "pol.onnx")
    assert (tmp_path / "pol.json").stat().st_ino == first
    job.export(tmp_path / "pol.pt2")
    assert (tmp_path / "pol.json").stat().st_ino != first
    assert sorted(file.name for file in tmp_path.glob("*.json")) == ["pol.json", "pol.onnx.json"]


@pytest.mark.parametrize(
    ("files", "named", "expected"),
    [
        ([], None, ["pol.json", "pol.json"]),
        (["pol.onnx"], None, ["pol.pt2.json", "pol.json"]),
        (["pol.onnx", "pol.pt2"], None, ["pol.json", "pol.onnx.json"]),
        (["pol.onnx", "pol.pt2"], "pol.onnx", ["pol.pt2.json", "pol.json"]),
        (["pol.pt2"], "renamed.pt2", ["pol.json", "pol.onnx.json"]),
    ],
)
def test_a_description_is_of_the_export_it_names_or_else_the_newest(
    tmp_path, files, named, expected
):
    about = {"format": 1, "inputs": {}, "example": {}} | ({"file": named} if named else {})
    (tmp_path / "pol.json").write_text(json.dumps(about))
    for time, file in enumerate(files):
        (tmp_path / file).touch()
        os.utime(tmp_path / file, (time, time))
    assert [description_of(tmp_path / file).name for file in ("pol.pt2", "pol.onnx")] == expected
