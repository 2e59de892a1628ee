"""What the commands do after training, from Python."""

import json
import pickle

import nbformat
import pytest
from nbclient import NotebookClient

from replayflow import Job, load_policy
from tests.support.commands import QUICK, ROOT
from tests.support.simulators.basic import Counting, Levers

CELLS = [
    """
import gymnasium, numpy as np
from replayflow import Config, Job, Trainer

class Steady(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    pay = 1
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}
""",
    """
config = Config.load(env=Steady, steps=600, set=QUICK)
results = Trainer(config, run=NAME, url=URL, local=True).train(progress=True)
""",
    """
class Generous(Steady):
    pay = 3

job = Job.attach(NAME, url=URL)
print(job.evaluate(2).return_mean, job.evaluate(2, env=Generous).return_mean)
print(job.history()[-1]["result.state"], job.report("report.csv").exists())
job.delete()
""",
]


def test_a_notebook_trains_its_own_environment_behind_a_progress_bar(url, name, tmp_path, store):
    first = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); QUICK, NAME, URL = {(QUICK, name, url)}"
    )
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [first, *CELLS])))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    *_, training, using = (cell.outputs for cell in notebook.cells)
    [bar] = [output.data for output in training if output.output_type == "display_data"]
    assert '<progress value="1.0">' in bar["text/html"] and "finished" in bar["text/plain"]
    assert "no_reward" in "".join(output.get("text", "") for output in training)
    assert "".join(output.text for output in using).split() == ["1.0", "3.0", "finished", "True"]
    assert list(store.scan(f"replayflow:{{{name}}}:*")) == []


def test_a_script_gets_plain_lines(trainer, name, capsys):
    [result] = trainer(settings={"steps": 300}).train(progress=True)
    assert f"{name} 100%  {result.env_steps} steps  finished" in capsys.readouterr().out


def test_a_groups_history_is_flat_and_has_each_of_its_runs(trainer, name):
    job = trainer(settings={"steps": 400}, runs=2).train_async()
    job.result()
    rows = job.history()
    assert {row["run"] for row in rows} == {f"{name}-0", f"{name}-1"}
    assert all(isinstance(v, str | int | float | None) for row in rows for v in row.values())
    assert rows[-1]["learner.q_mean"] is not None and rows[-1]["priority.median"] > 0
    with pytest.raises(ValueError, match="is a group"):
        job.evaluate()


def test_evaluate_takes_other_settings_with_another_environment(trainer):
    job = trainer(Counting, {"steps": 100}).train_async()
    job.result()
    for changes in (
        {"env.kwargs.pays": [2, 2]},
        ["env.kwargs.pays=[2, 2]"],
        "env.kwargs.pays=[2,2]",
    ):
        assert job.evaluate(1, env=Levers, set=changes).return_mean == 20


def test_an_export_says_where_it_came_from_and_holds_no_path(trainer, name, tmp_path, store):
    job = trainer(Levers, {"steps": 400, "env.kwargs.pays": [1, 1]}).train_async()
    [result] = job.result()
    exported = job.export(tmp_path / "policy.onnx", "last").read_bytes()
    description = (tmp_path / "policy.json").read_text()
    assert b".py" not in exported and str(ROOT) not in description
    assert json.loads(description)["origin"] == {
        "run": name,
        "env": "tests.support.simulators.basic:Levers",
        "eval_return": 10,
        "eval_return_ci": [10, 10],
        "eval_episodes": 2,
        "averaged": False,
        "env_steps": result.env_steps,
        "learner_steps": result.learner_steps,
    }


def test_a_policy_survives_pickling(trainer, url, name):
    trainer("Pendulum-v1", {"steps": 300, "eval.episodes": 0}).train()
    policy, obs = load_policy(name, url=url), [[1, 0, 0.5], [0, 1, -3]]
    assert pickle.loads(pickle.dumps(policy)).act(obs).tolist() == policy.act(obs).tolist()


def test_a_job_deletes_neither_a_live_run_nor_a_later_one_of_its_name(trainer, url, name):
    job = trainer(settings={"steps": 10**9}).train_async()
    with pytest.raises(ValueError, match="still running"):
        job.delete()
    job.cancel()
    job.result()
    job.delete()
    trainer(settings={"steps": 100}).train()
    with pytest.raises(ValueError, match="another has its name"):
        job.delete()
    assert Job.attach(name, url=url).result()[0].state == "finished"
