"""A project can be copied or moved with its home, and its runs then use the new files."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from replayflow import Config, Trainer
from replayflow.pipeline.config.moves import header
from replayflow.pipeline.config.writing import as_toml
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preview import preview
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.run import Run, files_of
from replayflow.pipeline.services.workspace import Workspace
from tests.support.commands import QUICK, ROOT

SMALL = {**QUICK, "steps": 300, "collect.collectors": 1, "eval.episodes": 1}


def write_simulator(folder, pay, file="sim.py"):
    folder.mkdir(parents=True, exist_ok=True)
    source = (
        f"from tests.support.simulators.arguments import *\nclass Env(Paying):\n    pay = {pay}\n"
    )
    (folder / file).write_text(source)


@pytest.fixture
def alice(tmp_path, monkeypatch):
    """The project's folder, and the current one."""
    write_simulator(tmp_path / "alice", 1)
    monkeypatch.chdir(tmp_path / "alice")
    monkeypatch.setattr("sys.path", list(sys.path))
    return tmp_path / "alice"


@pytest.fixture
def stored(url, name):
    """Stores a run in the shared Redis, with the folder that its owner would make in the home."""

    def make(home, env="sim.py:Env", **settings):
        with Workspace(url, home) as workspace:
            create(workspace, plan(Config.load(env=env, set=settings), name))
            workspace.folder("runs", name)

    return make


@pytest.fixture
def opened(url, name):
    def record_in(home):
        with Workspace(url, home) as workspace:
            return Run.open(workspace.store, name).record

    return record_in


def test_a_copy_uses_its_own_files_in_every_role(alice, commands, prefect_environment, monkeypatch):
    config = Config.load(env="sim.py:Env", set=SMALL)
    assert Trainer(config, run="demo", local=True).train()[0].eval_return == 10
    with Workspace() as workspace:  # Its roles will have processes of their own.
        run = Run.open(workspace.store, "demo")
        run.revised(local=False)
    bob = alice.with_name("bob")
    shutil.copytree(alice, bob, ignore=shutil.ignore_patterns("*.sock"))
    write_simulator(bob, 20)
    cli = commands(PYTHONPATH=str(ROOT), **prefect_environment)
    cli.folder = bob
    done = cli("resume", "demo", "--steps", 600, "--json")
    last = json.loads(done.out.splitlines()[-1])
    assert (last["result"]["eval_return"], f"{bob}/sim.py has changed" in done.err) == (200, True)

    monkeypatch.chdir(alice.parent)
    shutil.rmtree(alice)
    carol = bob.rename(bob.with_name("carol"))
    with Workspace(home=carol / ".replayflow") as workspace:
        assert evaluate(Run.open(workspace.store, "demo"), "best", 1, 0).return_mean == 200


def test_every_path_in_a_record_follows_the_copy(alice, stored, opened, register, tmp_path):
    write_simulator(tmp_path / "common", 1, "wrappers.py")
    (alice / "prices.csv").touch()
    kwargs = {"prices": str(alice / "prices.csv"), "topic": "/arm/camera"}
    register("Own-v0", entry_point=f"{alice}/sim.py:Capped", kwargs=kwargs)
    wrappers = [
        {"id": f"{place}:Scaled", "kwargs": {"factors": [1]}}
        for place in ("sim.py", "../common/wrappers.py")
    ]
    settings = {"env.wrappers": wrappers, "env.kwargs": kwargs, "eval.env_id": "sim.py:Env"}
    stored("out/home", "Own-v0", publish="new/policy.pt2", **settings)
    bob = Path(shutil.copytree(alice, tmp_path / "deeper" / "bob"))
    record = opened(bob / "out" / "home")
    assert str(alice) not in record.model_dump_json()
    assert [one.id for one in record.config.env.wrappers] == [
        f"{bob}/sim.py:Scaled",
        f"{tmp_path}/common/wrappers.py:Scaled",
    ]
    assert record.config.env.kwargs == {"prices": f"{bob}/prices.csv", "topic": "/arm/camera"}
    assert (record.folder, record.config.publish) == (str(bob), f"{bob}/new/policy.pt2")
    assert opened("out/home").folder == str(alice)


@pytest.mark.parametrize(
    ("home", "action", "source", "target", "new_home", "cwd", "project"),
    [
        ("alice/h", shutil.move, "alice", "bob", "bob/h", ".", "bob"),
        ("h", shutil.copytree, ".", "../copy", "../copy/h", ".", "../copy/alice"),
        ("h", shutil.move, "alice", "bob", "h", "bob", "bob"),
        ("alice/h", shutil.move, "alice/h", "other/h", "other/h", "alice", "alice"),
        ("alice/h", shutil.move, "alice/h", "other/h", "other/h", ".", "alice"),
        ("alice/h", shutil.copytree, "alice/h", "backup/h", "backup/h", ".", "alice"),
    ],
    ids=["moved", "beside", "project alone", "home alone", "home by a stranger", "backup"],
)
def test_the_project_is_found_however_it_and_its_home_have_moved(
    alice,
    stored,
    opened,
    tmp_path,
    monkeypatch,
    home,
    action,
    source,
    target,
    new_home,
    cwd,
    project,
):
    root = tmp_path / "root"
    write_simulator(root / "other", 3)
    write_simulator(root / "alice", 1)
    monkeypatch.chdir(root / "alice")
    stored(root / home)
    action(root / source, root / target)
    monkeypatch.chdir(root / cwd)
    record, expected = opened(root / new_home), (root / project).resolve()
    assert (record.folder, record.config.env.id) == (str(expected), f"{expected}/sim.py:Env")


def test_a_copy_of_a_run_without_code_never_publishes_over_the_original(alice, stored, opened):
    stored("h", "CartPole-v1", publish="policy.pt2")
    for name, source in (("bob", "."), ("backup/h", "h")):
        shutil.copytree(source, alice.parent / name)
        copy = alice.parent / Path(name).parts[0]
        assert opened(copy / "h").config.publish == str(copy / "policy.pt2")


def test_a_file_that_the_copy_lacks_is_an_error_with_a_remedy(alice, stored, opened):
    (alice / "notes.txt").touch()
    stored("h")
    bob = Path(shutil.copytree(alice, alice.with_name("bob")))
    (bob / "sim.py").unlink()
    with pytest.raises(ValueError, match=f"no file {bob}/sim.py.*REPLAYFLOW_FOLDER.*--set env.id"):
        opened(bob / "h").recipe.target()


def test_a_change_in_a_module_that_the_simulator_imports_is_reported(alice, stored, opened):
    write_simulator(alice / "plant_of_alice", 1, "core.py")
    (alice / "plant_of_alice" / "__init__.py").write_text("from .core import Env")
    stored("h", "plant_of_alice:Env")
    bob = Path(shutil.copytree(alice, alice.with_name("bob")))
    write_simulator(bob / "plant_of_alice", 2, "core.py")
    write_simulator(bob, 2)
    with pytest.warns(UserWarning, match=f"^{bob}/plant_of_alice/core.py has changed"):
        opened(bob / "h").find_users_code()


def test_a_sweep_and_its_best_settings_follow_the_copy(alice, url, name, monkeypatch):
    trainer = Trainer(Config.load(env="sim.py:Env", set=SMALL), run=name, url=url, local=True)
    assert trainer.sweep({"learn.lr": [0.01]}).best().eval_return == 10
    bob = Path(shutil.copytree(alice, alice.with_name("bob")))
    with Workspace(url, bob / ".replayflow") as workspace:
        sweep = Run.open(workspace.store, name)
        configs = [sweep.record.sweep.config({}), *(run.config for run in sweep.members())]
    best = files_of(bob / ".replayflow", name) / "best.yaml"
    with pytest.warns(UserWarning, match="moved with its project"):
        configs.append(Config.load(best))
    for file in (best, alice / best.relative_to(bob)):  # As an earlier release wrote it.
        file.write_text(file.read_text().split("\n", 2)[2])
    with pytest.warns(UserWarning, match="moved with its project"):
        configs.append(Config.load(best))
    assert [config.env.id for config in configs] == [f"{bob}/sim.py:Env"] * 5


def test_printed_settings_follow_a_copy_and_work_from_any_folder(alice, monkeypatch):
    text = header() + as_toml(preview(Config.load(env="sim.py:Env", publish="policy.pt2")).config)
    (alice / "run.toml").write_text(text)
    monkeypatch.chdir(bob := Path(shutil.copytree(alice, alice.with_name("bob"))))
    assert Config.load(alice / "run.toml").env.id == f"{alice}/sim.py:Env"
    with pytest.warns(UserWarning, match="moved with its project"):
        config = Config.load("run.toml")
    assert (config.env.id, config.publish) == (f"{bob}/sim.py:Env", f"{bob}/policy.pt2")
