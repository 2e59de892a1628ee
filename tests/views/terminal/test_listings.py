"""The tables that `status`, `runs` and `check-env` print."""

import re

from replayflow import Config
from replayflow.pipeline.envs.check.checks import check_env
from replayflow.pipeline.envs.goals.applicability import GoalFacts
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.joint import as_members_stand
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.views.terminal import listings
from tests.support.simulators.rails import Rail


def test_eval_and_best_mean_the_same_in_status_and_in_runs(new_run):
    event = Event(run="a", state="finished", eval_return=146, best_return=341)
    record = new_run().record
    lines = listings.run_list([(record, event)], {}).splitlines()
    listed = dict(zip(*(re.split("  +", line) for line in lines), strict=True))
    assert (listed["eval return"], listed["best return"]) == ("146.0", "341.0")
    status = listings.status(record, event, [])
    assert "eval 146.0" in status and "best return 341.0" in status


def test_status_gives_the_baseline_on_the_episodes_of_the_best_return(new_run):
    event = Event(run="a", state="running", best_return=-76, baseline_return=-35)
    last = concluded(event, "finished", eval_return=-76, baseline_return=-42)
    assert "-42 for the baseline" in listings.status(new_run().record, last, [])


def test_a_groups_time_and_baseline_are_those_of_its_runs_as_they_stand(new_run):
    def member(run, seconds, baseline):
        event = Event(run=run, state="running", seconds=seconds, best_return=1, baseline_return=99)
        return concluded(event, "finished", baseline_return=baseline)

    record = new_run().revised(members=("a", "b")).record
    results = [member("a", 10, 4).result, member("b", 10, 6).result]
    ended = Event(run="g", state="finished", seconds=12, runs_total=2, results=results)
    status = listings.status(
        record, as_members_stand(record, ended, [member("a", 40, 4), member("b", 10, 6)]), []
    )
    assert "0:00:42" in status and "against 5 (" in status


def test_check_env_says_whether_goals_can_be_relabelled():
    facts = check_env(Config.load(env=Rail), thorough=False)
    assert "can be relabelled" in listings.env_check(facts)
    for goals in (None, GoalFacts(obstacle="Its rewards are its own.")):
        assert "relabelled" not in listings.env_check(facts.model_copy(update={"goals": goals}))
