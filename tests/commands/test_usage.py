"""What the commands say to good and bad arguments."""

import json
import sys
import tomllib

import pytest

from replayflow import Config, Replay
from replayflow.pipeline.progress.events import Event
from tests.support.commands import QUICK_FLAGS
from tests.support.servers import free_port


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "CartPol-v1"], "Did you mean 'CartPole-v1'"),
        (["train"], "Name an environment"),
        (["train", "CartPole-v1", "--set", "learn.rl=1"], "Did you mean 'learn.lr'"),
        (["train", "CartPole-v1", "--steps", "-5"], "steps: should be greater"),
        (["train", "CartPole-v1", "--run", "../up"], "not a valid name"),
        (["train", "CartPole-v1", "--config", "none.toml"], "none.toml"),
        (["train", "CartPole-v1", "--publish", "policy.txt"], ".pt2 or .onnx"),
        (
            ["train", "CartPole-v1", "--redis", "redis://:hush@127.0.0.1:{port}"],
            "Cannot reach Redis",
        ),
        (["status", "nothing"], "Nothing is stored"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(commands, tmp_path, words, message):
    cli = commands()
    done = cli(*(word.format(port=free_port()) for word in words), status=2)
    assert message in done.err and "Traceback" not in done.err and "hush" not in done.err
    assert done.out == "" and list(tmp_path.iterdir()) == [] and cli.processes() == []


def test_config_prints_a_file_that_gives_the_same_settings(commands, tmp_path):
    cli, words = commands(), ("config", "Pendulum-v1", "--set", "learn.LR=3e-4")
    (tmp_path / "all.toml").write_text(text := cli(*words).out)
    assert tomllib.loads(text)["agent"]["kind"] == "sac"
    (printed,) = cli.json(*words)
    assert printed["learn"]["lr"] == 3e-4
    assert Config.load(tmp_path / "all.toml").model_dump(mode="json") == printed


def test_check_env_describes_a_sound_environment(commands):
    assert "masks actions" in commands()("check-env", "Taxi-v4").out


def test_a_finished_run_can_be_inspected_reported_and_exported(commands, url, name, tmp_path):
    cli = commands(REPLAYFLOW_REDIS_URL=url)
    *_, last = cli.json(
        "train", "CartPole-v1", "--local", "--run", name, "--steps", 500, *QUICK_FLAGS
    )
    (replay,) = cli.json("replay", "inspect", name)
    assert (
        replay["size"] == last["env_steps"]
        and replay["priority"]["min"] < replay["priority"]["max"]
    )
    assert "finished" in cli("status", name).out
    with Replay.create(f"{name}-alone", {"x": ((), "float32")}, capacity=10, url=url) as alone:
        alone.add({"x": [1.0, 2.0]})
    listed = {line.split()[0]: line.split()[1:5] for line in cli("runs").out.splitlines()}
    assert listed[name][0] == "finished" and listed[f"{name}-alone"] == ["replay", "-", "2", "rows"]
    kinds = {Event.model_validate(line).run: line.get("kind") for line in cli.json("runs")}
    assert (kinds[name], kinds[f"{name}-alone"]) == (None, "replay")
    cli("report", name, "--out", "new/report.csv")
    assert name in (tmp_path / "new/report.csv").read_text()
    cli("export", name, "--out", "policy.pt2", "--checkpoint", "last")
    assert json.loads((tmp_path / "policy.json").read_text())["inputs"]["obs"]["shape"] == [
        "batch",
        4,
    ]


def run_script(cli, text):
    (cli.folder / "script.py").write_text(text)
    return cli.start("script.py", program=sys.executable).communicate()


def test_importing_and_help_load_neither_torch_nor_prefect(commands):
    out, _ = run_script(
        commands(),
        "import sys\nfrom replayflow import Config, Job, Replay, Trainer, cli\n"
        "cli.app(['--help'], standalone_mode=False)\n"
        "print({'torch', 'prefect'} & set(sys.modules))",
    )
    assert "Train an agent" in out and out.endswith("set()\n")


def test_a_script_that_trains_on_import_is_told_to_guard_it(cli):
    _, err = run_script(
        cli,
        "import gymnasium\nfrom replayflow import Config, Replay, Trainer\n"
        "def make():\n    return gymnasium.make('CartPole-v1')\n"
        "Trainer(Config.load(env=make, steps=500)).train()\n",
    )
    assert 'Put that under `if __name__ == "__main__":`' in err


def test_without_redis_or_leave_to_install_it_the_error_gives_the_commands(commands, tmp_path):
    cli = commands(PATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path), REPLAYFLOW_NO_INSTALL="1")
    assert "apt install redis-server" in cli("train", "CartPole-v1", status=2).err
