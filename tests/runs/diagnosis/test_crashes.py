"""A role that crashed or hung is a finding, though its run went on."""

from contextlib import closing, suppress

import pytest

from replayflow.pipeline.processes.starters import ForkServer
from replayflow.pipeline.processes.supervisor import RoleCrashedError, Supervisor
from replayflow.pipeline.progress.events import Event, Finding
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.crashes import count_crash, gist, read_crashes
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.record import TaskChange
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.views.summary import closing_words, findings_of
from tests.support.probes import FAULTY

CHAINED = """Traceback (most recent call last):
  File "/sim.py", line 3, in step
    table[key]
    ~~~~~^^^^^
KeyError: 1

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/stepping.py", line 9, in step
    env.step(action)
  File "/sim.py", line 5, in step
    raise RuntimeError(message)
RuntimeError: the solver failed:
  residual 12.5"""


@pytest.fixture(scope="module")
def forks():
    with closing(ForkServer()) as server:
        yield server


@pytest.mark.parametrize(
    ("fault", "steps", "count", "error"),
    [
        ("raise", 800, "3 times", "RuntimeError: the gearbox jammed"),
        ("hang", 300, "once", "hung for collect.step_timeout_seconds (1)"),
    ],
)
def test_a_simulator_that_was_restarted_is_a_finding(new_run, forks, fault, steps, count, error):
    """Each life of the collector sends one block of 256 steps."""
    settings = {
        "env.kwargs.fault": fault,
        "collect.block_rows": 256,
        "learn.samples_per_insert": "off",
        "collect.step_timeout_seconds": 1 if fault == "hang" else 60,
        "steps": steps,
    }
    run = new_run(settings, FAULTY)
    supervisor = Supervisor(run, WorkerId("collector"), forks)
    with Lease(run) as lease:
        while not supervisor.settled.is_set():
            with suppress(RoleCrashedError):
                supervisor.attempt()
        run.store.call("XTRIM", run.keys.logs, "MAXLEN", 0)
        run.end("steps")
    last = lease.last_event
    finding = last.result.findings[0]
    assert (last.state, finding.code, workers.read_logs(run)) == ("finished", "crashed", [])
    assert f"collector-0 crashed or hung {count}" in finding.message and error in finding.message
    assert "simulators/faulty.py, line" in finding.message
    assert finding.message in closing_words(last, run.record)


def test_the_gist_of_a_traceback_is_its_last_exception_and_the_frame_that_raised_it():
    assert gist(CHAINED) == "RuntimeError: the solver failed: residual 12.5 (/sim.py, line 5)"


def test_the_gist_of_a_death_is_its_cause_and_its_last_output():
    error = "Its process exited with status 3.\nloading\nout of fuel"
    assert gist(error) == "Its process exited with status 3. out of fuel"


def test_a_sweep_tells_of_a_trials_crashes_and_not_of_its_poor_learning():
    findings = [Finding(code=code, message="", remedy="") for code in ("crashed", "no_reward")]
    trial = concluded(Event(run="a-0", state="running"), "finished", findings=findings).result
    sweep = Event(run="a", state="stopped", trials=[], results=[trial])
    assert findings_of(sweep) == {"a-0": findings[:1]}


def test_crashes_are_counted_anew_once_the_task_has_changed(new_run):
    run = new_run()
    count_crash(run, WorkerId("evaluator"), "It was frozen, and was killed.")
    assert read_crashes(run)["evaluator"].count == 1
    change = TaskChange(term=2, env_steps=0, learner_steps=0, seconds=0, settings=("env.kwargs",))
    assert read_crashes(run.revised(task_changes=(change,))) == {}
