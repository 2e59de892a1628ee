"""Measures the tank in other languages, and its policy in C.

scores    trains each tank from the command line, and scores all policies in the Python one
protocol  times a step of the C tank, beside that of a Python simulator that does nothing
export    times the C policy beside onnxruntime, and compiles it for a Cortex-M4
"""

import json
import shutil
import subprocess
import sys
import timeit
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

from benchmarks.journal import Journal, Line, parser_for
from benchmarks.tables import print_tables
from benchmarks.training.trials import REPLAYFLOW, Trial, Trials, train
from examples.tank import Tank
from replayflow import Config
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
PYTHON = "tank.py"
TANKS = {
    "Python": (f"{PYTHON}:Tank",),
    "C": ("exec:./tank",),
    "JavaScript": ("exec:node tank.js",),
    "FMU": ("tank.fmu", "--config", "tank_fmu.toml"),
}
STEPS, EPISODES, CALLS = 50_000, 400, 20_000
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
TIMER = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {
    float obs[4], action, total = 0;
    const clock_t began = clock();
    for (int i = 0; i < 200000; i++) {
        obs[0] = 35 + i % 20, obs[1] = 40 + i % 13, obs[2] = i % 9000, obs[3] = 0.5f + i % 7 / 4.0f;
        policy_act(obs, &action);
        total += action;
    }
    printf("%g %g", (double)(clock() - began) / CLOCKS_PER_SEC / 200000, total);
}
"""


class Idle(gymnasium.Env):
    """The tank's spaces, with a step that costs nothing."""

    observation_space, action_space = Tank.observation_space, Tank.action_space
    obs = np.zeros(4, np.float32)

    def reset(self, *, seed=None, options=None):
        self.now = 0
        return self.obs, {}

    def step(self, action):
        self.now += 1
        return self.obs, 0.0, False, self.now == 100, {}


def run(*words: object) -> str:
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@contextmanager
def built_examples() -> Iterator[None]:
    """Works in a folder that has the examples, built."""
    with TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(EXAMPLES / "languages", folder, dirs_exist_ok=True)
        shutil.copy(EXAMPLES / PYTHON, folder)
        run("cc", "-O2", "tank.c", "-o", "tank", "-lm")
        run(sys.executable, "build_fmu.py", "tank.fmu")
        yield


def scores(journal: Journal) -> None:
    trials, seeds = Trials(journal), range(1, 4)
    rules = {name: f"{PYTHON}:{name}" for name in ("rule", "proportional")}
    for language, (env, *flags) in TANKS.items():
        for trial in filter(trials.lacks, [Trial(env, language, seed) for seed in seeds]):
            with TemporaryDirectory() as home:
                train(trial, home, *flags, "--steps", STEPS, "--run", "tank")
                lines = run(
                    *(REPLAYFLOW, "compare", "tank", *rules.values(), "--env", f"{PYTHON}:Tank"),
                    *("--episodes", EPISODES, "--home", home, "--json"),
                ).splitlines()
            returns = (json.loads(line)["return_mean"] for line in lines)
            trial.compared, trial.progress = (
                dict(zip(["best", *rules], returns, strict=True)),
                trial.progress[-1:],
            )
            trials.add(trial)


def protocol(journal: Journal) -> None:
    def microseconds(env: object, count: int) -> float:
        with closing(start(Recipe.of(Config.load(env=env)), count, 0)) as stepper:
            step = partial(stepper.step, stepper.random_actions(np.random.default_rng(0)))
            return 1e6 * median(timeit.repeat(step, number=CALLS // count, repeat=5)) / CALLS

    def measure(count: int) -> Line:
        envs = {"idle": Idle, "C": "exec:./tank", "JavaScript": "exec:node tank.js"}
        return {"microseconds": {name: microseconds(env, count) for name, env in envs.items()}}

    for count in (16, 1):
        journal.once(partial(measure, count), instances=count)


def export(journal: Journal) -> None:
    if not journal.having(part="speed") or not journal.having(part="size"):
        run(REPLAYFLOW, "train", "exec:./tank", "--run", "tank", "--steps", STEPS, "--local")
        for file in ("policy.c", "policy.onnx"):
            run(REPLAYFLOW, "export", "tank", "--out", file)
    journal.once(time_of_a_call, part="speed")
    if shutil.which("arm-none-eabi-gcc"):
        journal.once(size_on_cortex_m4, part="size")
    else:
        print("The size is left out, since arm-none-eabi-gcc is missing.", file=sys.stderr)


def time_of_a_call() -> Line:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("policy.onnx", options)
    call = partial(session.run, ["action"], {"obs": np.float32([[45, 50, 2000, 1]])})
    peer = median(timeit.repeat(call, number=CALLS, repeat=5)) / CALLS
    times = {"onnxruntime, called from Python on one thread": 1e6 * peer}
    Path("timer.c").write_text(TIMER)
    for flags in ("-O2", "-O3", "-O3 -march=native"):
        run("cc", *flags.split(), "timer.c", "policy.c", "-o", "timer", "-lm")
        own = median(float(run("./timer").split()[0]) for _ in range(5))
        times[f"C, `{flags}`"] = 1e6 * own
    return {"microseconds": times}


def size_on_cortex_m4() -> Line:
    compiler = ["arm-none-eabi-gcc", *CORTEX_M4, "-Os", "-std=c99", "-Wall", "-Wextra", "-Werror"]
    run(*compiler, "-c", "policy.c", "-fstack-usage")
    sources = ["controlled_tank.c", "policy.o", "-lm", "--specs=nosys.specs", "-Wl,--gc-sections"]
    run(*compiler, *sources, "-o", "controlled_tank.elf")
    sizes = run("arm-none-eabi-size", "policy.o", "controlled_tank.elf").splitlines()[1:]
    policy, program = (sum(map(int, line.split()[:2])) for line in sizes)  # Text and data.
    frames = [int(line.split("\t")[1]) for line in Path("policy.su").read_text().splitlines()]
    return {"policy_flash": policy, "stack_frames": frames, "program_flash": program}


def main() -> None:
    parts = {"scores": scores, "protocol": protocol, "export": export}
    parser = parser_for(__doc__)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    with built_examples():
        parts[arguments.part](arguments.journal)
    print_tables("languages" if arguments.part == "scores" else arguments.part, arguments.journal)


if __name__ == "__main__":
    main()
