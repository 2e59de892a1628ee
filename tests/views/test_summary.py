"""The words that sum a run up, and that compare it with the run that it starts from."""

import pytest

from replayflow import Config
from replayflow.pipeline.datasets.tables.env import TABLE_ENV
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.views.differences import changes_from
from replayflow.pipeline.views.summary import markdown_summary
from replayflow.pipeline.views.text import harmless
from tests.support.simulators.basic import Counting

MARKUP = "</pre><script>alert(1)</script> [bold red]x[/] \x1b[2J ```"


def test_an_error_cannot_leave_its_code_block_in_prefects_summary():
    summary = markdown_summary(Event(run="a", state="failed", error=MARKUP))
    assert summary.endswith(f"\n````\n{harmless(MARKUP)}\n````\n")


def test_starting_from_a_run_names_the_arguments_that_were_left_behind(trainer, name):
    trainer(Counting, {"env.kwargs.length": 4, "steps": 300}, run=f"{name}-first").train()
    with pytest.warns(UserWarning, match="differ") as caught:
        trainer(Counting, {"from_run": f"{name}-first", "steps": 100, "seed": 5}).train()
    assert str(caught[0].message).splitlines()[1:] == ["  env.kwargs.length: 4 there, unset here"]


def test_starting_from_a_table_lists_no_setting_that_the_user_never_gave():
    theirs = Config.load(env=TABLE_ENV, set={"env.kwargs.obs": 4, "learn.start_rows": 500})
    ours = Config.load(env="CartPole-v1", from_run="logs", set={"agent.gamma": 0.9})
    assert changes_from("logs", theirs, ours).splitlines()[1:] == [
        "  agent.gamma: 0.99 there, 0.9 here"
    ]
