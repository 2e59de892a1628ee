"""`compare`, as a command and in Python."""

import csv

import pytest
from bs4 import BeautifulSoup

from examples.battery import Battery
from examples.battery import rule as battery_rule
from replayflow.pipeline.services.cores import usable_cores
from tests.support.commands import ROOT
from tests.support.instances import written
from tests.support.projects import USERCODE

LOTTERY, ZERO, TWO = (f"{USERCODE}:{name}" for name in ("Lottery", "always_0", "always_2"))
BATTERY = f"{ROOT}/examples/battery.py"


@pytest.fixture
def cli(commands, url):
    return commands(REPLAYFLOW_REDIS_URL=url, PYTHONPATH=str(ROOT))


@pytest.fixture
def job(trainer):
    """A run whose best weights take the action 3, and whose last ones take 1."""
    agent = {"kind": f"{USERCODE}:Wandering", "kwargs": {"actions": [3, 1], "updates_each": 30}}
    lottery = {"weather": 100, "costs": [0, 0, 1, 2, 0]}
    settings = {"agent": agent, "env.kwargs": lottery, "eval.every": 300}
    job = trainer(LOTTERY, settings | {"learn.snapshot_every": 400}).train_async()
    job.result()
    return job


def test_every_kind_of_policy_plays_the_same_episodes(cli, job, name, tmp_path):
    files = [job.export(tmp_path / f"policy.{suffix}") for suffix in ("pt2", "onnx")]
    names = [TWO, name, f"{name}@last", f"{name}@400", *map(str, files), "random"]
    lines = cli.json("compare", *names, "--episodes", 50, "--seed", 3)
    assert [line["policy"] for line in lines] == names
    first, *others, random = lines
    assert (first["episodes"], first["difference"], first["wins"]) == (50, None, None)
    assert first["return_ci"][1] - first["return_ci"][0] > 30
    for line, gain in zip(others, (1, -1, 1, 1, 1), strict=True):
        assert [line["difference"], *line["difference_ci"]] == pytest.approx([gain] * 3)
        assert (line["wins"], line["verdict"]) == ((50, "better") if gain > 0 else (0, "worse"))
    assert random["verdict"] == "unknown" and random["episodes_needed"] > 50
    assert [(one["info"]["cost"]["mean"], one["info"]["cost"]["share"]) for one in lines[:3]] == [
        *((1, 1), (2, 1), (0, 0))
    ]
    assert job.evaluate(50, seed=3).return_mean == lines[1]["return_mean"]


def test_in_python_the_others_are_held_against_the_job(job, tmp_path):
    ours, rule, again = job.compare(lambda obs: 4, job, episodes=10, set={"eval.limits.cost": 1})
    assert (ours.keeps_limits, rule.keeps_limits, rule.verdict) == (False, True, "better")
    assert (again.policy, again.difference, again.verdict) == (job.name, 0, "unknown")
    ours, rule = job.compare(ZERO, env=LOTTERY, checkpoint="last", out=tmp_path / "page.html")
    assert (ours.return_ci, rule.return_mean) == ((1, 1), 0) and (tmp_path / "page.html").exists()


def test_a_rule_scores_what_it_does_in_the_users_own_loop(commands, tmp_path):
    command, table = commands(), tmp_path / "episodes.csv"
    words = (f"{BATTERY}:rule", "random", "--env", f"{BATTERY}:Battery", "--episodes", 40)
    told = command("compare", *words, "--out", table)
    assert f"random is worse than {BATTERY}:rule by" in told.out and "0 of 40" in told.out
    assert "80 of 80" in told.err and "Warning" not in told.err
    assert not (tmp_path / ".replayflow").exists()
    rows = list(csv.DictReader(table.open()))
    assert len(rows) == 80
    for row in rows[:40:13]:
        obs, total = (env := Battery()).reset(seed=int(row["seed"]))[0], 0
        for _ in range(96):
            obs, reward, *_ = env.step(battery_rule(obs))
            total += reward
        assert (float(row["return"]), float(row["info.bill"])) == pytest.approx((total, -total))


SIMULATOR = """
    import time
    shared = np.random.default_rng(0)

    class Sim(Counting):
        def __init__(self, source="seeded", log=None):
            super().__init__(length=2)
            self.source, self.log = source, log
            self.own = np.random.default_rng(0 if source == "fixed" else None)

        def step(self, action):
            obs, _, *ends, _ = super().step(action)
            rng = {"seeded": self.np_random, "global": np.random, "shared": shared}
            luck = 0 if self.source == "nothing" else rng.get(self.source, self.own).random()
            if self.log:
                with open(self.log, "a") as file:
                    print(os.getpid(), file=file)
                time.sleep(0.005 * (len(set(Path(self.log).read_text().split())) < 2))
            return obs, action + luck, *ends, {"=1+<b>x</b>\\x1b": 1}

    def one(obs):
        return 1
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("seeded", None),
        ("global", None),
        ("unseeded", "ignores its seeds"),
        ("fixed", "ignores its seeds"),
        ("shared", "ignores its seeds"),
        ("nothing", "the same episode whatever the seed"),
    ],
)
def test_it_says_if_seeds_do_not_decide_the_episodes(cli, tmp_path, source, words):
    file, table = written(tmp_path / "sim.py", SIMULATOR), tmp_path / "episodes.csv"
    settings = ("--env", f"{file}:Sim", "--set", f"env.kwargs.source={source}", "--out", table)
    told = cli("compare", f"{file}:one", f"{file}:one", *settings)
    assert words in told.err if words else "Warning" not in told.err
    assert ("returns the same as" in told.out) == (words != "ignores its seeds")
    returns = {row["return"] for row in csv.DictReader(table.open()) if row["episode"]}
    assert len(returns) == {"seeded": 100, "global": 100, "nothing": 1}.get(source, 200)


@pytest.mark.skipif(usable_cores() < 2, reason="It needs two cores.")
def test_helpers_share_the_work_and_change_no_result(cli, tmp_path):
    file, log = written(tmp_path / "sim.py", SIMULATOR), tmp_path / "pids"
    words = ("compare", f"{file}:one", "random", "--env", f"{file}:Sim", "--episodes", 1500)
    words += ("--set", "env.kwargs.source=global")
    assert cli.json(*words, "--set", f"env.kwargs.log={log}") == cli.json(*words)
    assert len(set(log.read_text().split())) > 1 and not cli.processes()


def test_users_text_stays_text(cli, tmp_path):
    file = written(tmp_path / "<i>" / "sim.py", SIMULATOR)
    for out in ("page.html", "table.csv"):
        told = cli("compare", f"{file}:one", "random", "--env", f"{file}:Sim", "--out", out)
    page = BeautifulSoup((tmp_path / "page.html").read_text(), "html.parser")
    assert not page.select("b, i, script") and len(page.select("svg")) == 3
    assert "=1+<b>x</b>\\x1b" in page.text and "\x1b" not in told.out + (tmp_path / out).read_text()


def test_bad_input_is_refused_by_name(cli, job, name):
    for words, error in [
        ((name,), "two policies"),
        ((name, "random", "--episodes", 0), "needs an episode"),
        ((ZERO, "random"), "--env ENV"),
        ((name, f"{name}@newest"), "'best', 'last' or a number"),
        ((name, "random", "--env", "CartPole-v1"), "The environment's obs is"),
        ((name, "random", "--set", "learn.lr=1"), "cannot change learn.lr"),
        ((name, "random", "--out", "table.xlsx"), ".html or .csv"),
    ]:
        assert error in cli("compare", *words, status=2).err
