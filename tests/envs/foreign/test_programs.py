"""A program as the simulator."""

import os
import runpy
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from replayflow import Config, validate_env
from replayflow.pipeline.config.references import short_name
from replayflow.pipeline.envs.check.checks import check_env
from replayflow.pipeline.envs.foreign.program import command_words
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.usercode.policy_names import anchored_policy
from tests.support.commands import ROOT
from tests.support.languages import program
from tests.support.servers import wait_for


def instances(env, count, settings=()):
    return closing(start(Recipe.of(Config.load(env=env, set=dict(settings))), count, 5))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_tanks_in_c_and_javascript_have_the_python_tanks_dynamics(languages):
    python = runpy.run_path(str(ROOT / "examples/tank.py"))["Tank"]()
    python.reset(seed=0)
    with (
        instances(f"exec:{languages}/tank", 1) as c,
        instances(f"exec:node {languages}/tank.js", 1) as javascript,
    ):
        rng, ends, compared = np.random.default_rng(0), 0, 0
        for _ in range(300):
            action = c.random_actions(rng)
            step, twin = c.step(action), javascript.step(action)
            assert np.allclose(step.next_obs["obs"], twin.next_obs["obs"], rtol=1e-6)
            assert (step.reward, step.truncated) == (pytest.approx(twin.reward), twin.truncated)
            ends += len(step.episodes)
            python.celsius, python.setpoint, python.heater_w, python.flow = step.obs["obs"][0]
            obs, reward, *_ = python.step(action[0])
            if obs[3] == step.next_obs["obs"][0, 3]:  # Each draws its own changes of the flow.
                assert np.allclose(
                    [*obs, reward], [*step.next_obs["obs"][0], *step.reward], atol=2e-3
                )
                compared += 1
    assert ends == 3 and compared > 250


def test_instances_step_side_by_side(tmp_path):
    """Each answers only once all three have been sent their action."""
    source = f"""
        def step(action):
            os.mkdir(f"{tmp_path}/{{os.getpid()}}")
            while len(os.listdir("{tmp_path}")) < 4: time.sleep(0.01)
            return {{"obs": [action], "reward": 1}}
        serve(step)
    """
    with instances(program(tmp_path, source), 3, {"collect.step_timeout_seconds": 20}) as stepper:
        assert stepper.step(np.array([1, 0, 1])).next_obs["obs"].ravel().tolist() == [1, 0, 1]


def test_every_reset_has_a_seed_that_follows_from_the_first(tmp_path):
    env = program(
        tmp_path,
        """serve(lambda action: {"obs": [0], "reward": 0, "terminated": 1},
              lambda seed: {"obs": [seed % 1000 if type(seed) is int else None]})""",
    )

    def firsts():
        with instances(env, 2) as stepper:
            return [stepper.step(np.zeros(2, int)).obs["obs"].ravel().tolist() for _ in range(4)]

    seen = firsts()
    assert seen == firsts() and seen[0] == [5, 6] and len(np.unique(seen)) == 8


def test_masks_outcomes_sets_and_wrappers_work_as_in_python(tmp_path):
    source = """
        jobs = {"set": {"low": [0, 0], "high": 9}}
        spaces = {"observation_space": {"dict": {"jobs": jobs, "own": {"n": 3}}},
                  "action_space": {"dict": {"gear": {"n": 2}, "power": {"low": 0, "high": 1}}}}
        info = {"action_mask": {"gear": [0, 1]}, "is_success": True}
        def step(action):
            assert action["gear"] == 1 and len(action["power"]) == 1
            return {"obs": {"jobs": [], "own": 2}, "reward": 1, "truncated": True, "info": info}
        serve(step, lambda seed: {"obs": {"jobs": [[1, 2]], "own": 0}, "info": info}, spaces)
    """
    wrapper = {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}
    config = Config.load(env=program(tmp_path, source), set={"env.wrappers": [wrapper]})
    facts = check_env(config, thorough=False)
    assert facts.spaces.mask == "action_mask" and facts.spaces.sets and facts.reports_outcome


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (
            "say('Loading model...')",
            "wrote: Loading model...\n.*observation_space.*\n.*standard error",
        ),
        ("serve(lambda a: {'obs': [1]})", r'"step", .*wrote: \{"obs": \[1\]\}\n.*no "reward"'),
        ('serve(lambda a: \'{"obs": [1], "reward": 0}\\n{"obs": [0]}\')', "nobody had asked for"),
        ("serve(lambda a: sys.exit(7))", "step failed: The program .* exited with status 7"),
        ("serve(lambda a: os.kill(os.getpid(), 11))", r"signal 11 \(Segmentation fault\)"),
        ("print(json.dumps(SPACES)); sys.stdin.read()", "waiting for its spaces.*must flush"),
        (
            "say(SPACES); input(); print('{}', end='', flush=True); input()",
            "with a newline, after: {}",
        ),
    ],
)
def test_a_programs_fault_is_reported_with_what_it_wrote(source, complaint, tmp_path):
    with pytest.raises(ValueError, match=complaint):
        validate_env(program(tmp_path, source))
    assert not [one for one in psutil.Process().children() if "sim.py" in " ".join(one.cmdline())]


def test_a_program_that_never_speaks_is_given_up_and_killed(tmp_path):
    env = program(tmp_path, f"open('{tmp_path}/pid', 'w').write(str(os.getpid())); time.sleep(99)")
    with pytest.raises(ValueError, match=r"no answer within .* \(1\). It must flush"):
        validate_env(Config.load(env=env, set={"collect.step_timeout_seconds": 1}))
    assert is_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("ending", ["env.close()", "os.kill(os.getpid(), 9)"])
def test_no_child_outlives_its_owner_even_if_it_ignores_the_end_of_its_input(ending, tmp_path):
    source = """
        if child := os.fork():
            say(SPACES)
            print(os.getpid(), child, file=sys.stderr, flush=True)
        time.sleep(99)
    """
    owner = f"""
import os, shlex
from replayflow.pipeline.envs.foreign import program
program._CLOSING_SECONDS = 0.2
env = program.Program(shlex.split({program(tmp_path, source)[5:]!r}), 30)
env.receive(), input(), {ending}
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", owner], **pipes) as process:
        pids = list(map(int, process.stderr.readline().split()))
        assert len(pids) == 2 and os.getpgid(pids[0]) != process.pid  # Ctrl-C passes it by.
        process.communicate(b"\n")
    assert process.returncode == (0 if "close" in ending else -signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, pids)))


def test_no_shell_reads_the_command_and_arguments_stay_text():
    kwargs = {"name": "a b'; touch x {wind}", "wind": [1, True]}
    words = command_words("'./my sim' ${HOME} > out --name={name} {wind} {{other}}", kwargs)
    assert words == [
        "./my sim",
        "${HOME}",
        ">",
        "out",
        f"--name={kwargs['name']}",
        "[1, true]",
        "{other}",
    ]
    with pytest.raises(ValueError, match=r"env\.kwargs\.wind would not reach the program"):
        command_words("./sim", {"wind": 2})
    with pytest.raises(ValueError, match=r"has \{wind\}, but env\.kwargs\.wind is not set"):
        command_words("./sim {wind}", {})


@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ("exec:", "Give a command"),
        ("exec:'./a", "No closing"),
        ("exec:tank", r"Write \./tank"),
        ("./tank", r"write exec:\./tank"),
    ],
)
def test_a_command_that_cannot_start_is_named(env, complaint, languages, monkeypatch):
    monkeypatch.chdir(languages)
    with pytest.raises(ValueError, match=complaint):
        validate_env(env)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/bin/node /home/me/tank.js --token hunter22", "node tank.js"),
        ("./sim https://me:hunter22@example.com/a.b", "sim"),
        ("./sim --model plant.onnx", "sim"),
        ("python sim.py:main", "python"),
    ],
)
def test_a_command_is_never_taken_for_a_file_and_its_short_name_has_no_secret(command, name):
    assert anchored_policy(f"exec:{command}") == f"exec:{command}"
    assert short_name(f"exec:{command}") == f"exec:{name}"
