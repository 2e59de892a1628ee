"""The faults that are done to a run's processes, and what each must lead to.

Each returns whether it found a target. Only those that end the run's term wait for the recovery.
"""

import signal
import time
from contextlib import suppress

import psutil

from benchmarks.faults import shard
from benchmarks.faults.home import is_alive, require, wait_for, words_of
from benchmarks.faults.trial import Trial

_LEASE_SECONDS = 10


def signal_role(trial: Trial, role: str, number: signal.Signals) -> bool:
    found = sorted(item for item in trial.workers().items() if item[0].startswith(role))
    if not found:
        return False
    worker, pid = trial.rng.choice(found)
    if not trial.signal(pid, number):
        return False
    trial.hits[worker] += 1
    return True


def drop_connections(trial: Trial) -> bool:
    kinds = ("normal", "pubsub")
    return bool(trial.redis.ask(lambda r: sum(r.client_kill_filter(_type=k) for k in kinds)))


def flush_scripts(trial: Trial) -> bool:
    return bool(trial.redis.ask(lambda client: client.script_flush()))


def kill_prefect(trial: Trial) -> bool:
    servers = [p for p in trial.home.processes() if "replayflow.flows.server" in words_of(p)]
    return any(trial.signal(server.pid, signal.SIGKILL) for server in servers)


def kill_everything(trial: Trial) -> bool:
    if not trial.is_whole():
        return False  # Otherwise it is open whether the last restart was counted in time.
    trial.killed.update(trial.home.kill_all())
    trial.wait_for_exit()
    status = trial.status()
    require(status["state"] == "failed", f"A killed run is {status['state']}.")
    require(not status["workers"], f"A killed run has workers: {status['workers']}")
    trial.resume()
    return True


def freeze_owner(trial: Trial) -> bool:
    """Freezes the owner, some roles, and the command, which would otherwise kill the owner.

    All are woken once the run has been resumed, and must then leave without adding a row.
    """
    if not (trial.is_whole() and (owner := trial.owner())):
        return False
    roles = set(trial.workers().values())
    frozen = [pid for pid in sorted(roles) if trial.rng.random() < 0.5]
    frozen = [psutil.Process(pid) for pid in (*frozen, owner, trial.command.pid)]
    old = [psutil.Process(pid) for pid in (*roles, owner)]
    for process in reversed(frozen):
        process.suspend()
    trial.killed |= roles
    trial.abandon_command()
    time.sleep(_LEASE_SECONDS)
    wait_for(lambda: trial.status()["state"] == "failed", "a frozen owner's lease to lapse")
    trial.resume()
    before = trial.rows_of(roles)
    for process in frozen:
        with suppress(psutil.NoSuchProcess):
            process.resume()
    wait_for(lambda: not any(map(is_alive, old)), "the woken processes to leave")
    require(trial.rows_of(roles) == before, "A collector of the last term has added rows.")
    return True


def cancel_collector(trial: Trial) -> bool:
    """Cancels a collector's flow run. The run goes on, or stops if that was its last collector."""
    if not trial.is_whole():
        return False
    collectors = {name: pid for name, pid in trial.workers().items() if "collector" in name}
    if not collectors:
        return False
    worker = trial.rng.choice(sorted(collectors))
    if len(collectors) == 1:
        return cancel_to_stop(trial, f"-{worker}")
    process = psutil.Process(collectors[worker])
    if not (flow_run := trial.home.cancel(f"{trial.name}-{worker}")):
        return False
    trial.retired.add(worker)
    wait_for(lambda: not is_alive(process), f"the cancelled {worker} to leave")
    _require_cancelled(trial, flow_run)
    return True


def cancel_collectors(trial: Trial) -> bool:
    """Cancels one collector at each call, and returns True once that has stopped the run."""
    command = trial.command
    return cancel_collector(trial) and trial.command is not command


def cancel_to_stop(trial: Trial, suffix: str) -> bool:
    """Cancels a flow run that stops the run. Checks its last checkpoint, and then resumes it."""
    if not trial.is_whole():
        return False
    with trial.home.serving():
        if not (flow_run := trial.home.cancel(trial.name + suffix)):
            return False
        last = trial.wait_for_exit()
        require(last["state"] == "stopped", f"A cancelled run is {last['state']}: {last['error']}")
        version = trial.redis.insist(
            lambda r: r.hget(shard.key(trial.name, "checkpoint"), "version")
        )
        updates = int(version.partition(b":")[2])
        require(
            updates == last["learner_steps"], f"It stopped with the checkpoint {version}: {last}"
        )
        _require_cancelled(trial, flow_run)
        trial.resume()
    return True


def _require_cancelled(trial: Trial, flow_run: str) -> None:
    wait_for(lambda: trial.home.state_of(flow_run) == "CANCELLED", "Prefect to show a cancel", 60)
