"""From a plant's logs to a policy, with no simulator but the one that checks the outcome."""

import json

import pytest

from benchmarks.offline.logs import Log, true_returns
from examples.tank import proportional
from replayflow import Config, Trainer, load_policy
from tests.support.commands import ROOT

EPISODES = 30


def test_the_example_ends_with_a_policy_that_is_better_as_estimated(cli, name, url):
    (cli.folder / "examples").symlink_to(ROOT / "examples")
    files = ("--preload", "examples/tank_logs.csv", "--config", "examples/tank_logs.toml")
    output = cli("train", *files, "--learner-steps", 4000, "--run", name, "--local")
    assert "Verdict: better" in output.out + output.err
    (found,) = cli.json("estimate", name)
    true = true_returns("tank", load_policy(name, url=url, home=cli.folder).act, EPISODES).mean()
    assert true > 0.95 * true_returns("tank", proportional, EPISODES, batched=False).mean()
    assert found["verdict"] == "better" and found["estimate_ci"][0] < true < found["estimate_ci"][1]
    cli("export", name, "--out", "policy.pt2")
    origin = json.loads((cli.folder / "policy.json").read_text())["origin"]
    assert origin["columns"]["action"] == ["power_w"] and origin["eval_return"] is None


def test_logs_without_dither_give_the_recorded_controller_and_say_what_to_record(
    url, name, tmp_path
):
    log, given = Log("tank", 0), ["data.held_out=0", "learner_steps=2500", "learn.threads=1"]
    config = Config.load(preload=log.file(tmp_path, 1, episodes=50), set=log.settings() + given)
    job = Trainer(config, run=name, url=url, home=tmp_path, local=True).train_async()
    (finding,) = job.result()[0].findings
    assert finding.code == "no_variation"
    assert "standard deviation of 450" in finding.remedy
    true = true_returns("tank", load_policy(name, url=url, home=tmp_path).act, EPISODES).mean()
    assert true == pytest.approx(
        true_returns("tank", proportional, EPISODES, False).mean(), rel=0.03
    )
    with pytest.raises(ValueError, match="has held no episodes out"):
        job.estimate()
