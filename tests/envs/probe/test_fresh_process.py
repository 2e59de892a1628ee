"""The roles get the simulator that the calling script has, or the run is refused."""

import importlib
import os
import sys
import textwrap
import uuid

import pytest

from replayflow.pipeline.config import changed
from replayflow.pipeline.envs.probe import fresh_process
from replayflow.pipeline.prepare.plan import check_again
from replayflow.pipeline.runs.record import Record
from tests.support.commands import ROOT, SIMULATORS
from tests.support.instances import planned, written

PAYING = """
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, {}, *rest
"""
PARSING = """
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--prize", type=float, default=1.0)
parser.add_argument("--length", type=int, default=1000)
args, _ = parser.parse_known_args()
"""


def paying(reward):
    """The source of a simulator whose every step earns the expression `reward`."""
    return "\nclass Env(Counting):" + PAYING.format(reward)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's that imports no other of theirs, and returns its name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        name = f"sim_{uuid.uuid4().hex[:5]}"
        (tmp_path / f"{name}.py").write_text(SIMULATORS.read_text() + textwrap.dedent(source))
        importlib.invalidate_caches()
        return name

    return write


@pytest.fixture
def imported(module):
    """Writes a module and imports it, as the user's script would."""
    return lambda source: importlib.import_module(module(source))


@pytest.fixture
def processes(monkeypatch):
    """Gets an entry for each fresh process that is started."""
    started = []

    class Counted(fresh_process.Host):
        def __init__(self, *arguments, **keywords):
            started.append(self)
            super().__init__(*arguments, **keywords)

    monkeypatch.setattr(fresh_process, "Host", Counted)
    return started


def stored(record):
    """`record` as a later process reads it, which knows nothing of the script that made it."""
    return Record.model_validate_json(record.model_dump_json())


def test_a_script_whose_simulator_reads_its_arguments_is_refused(commands):
    command = commands(PYTHONPATH=str(ROOT))
    main = """
if __name__ == "__main__":
    from replayflow import Config
    from replayflow.pipeline.prepare.plan import plan

    plan(Config.load(env=Env))
"""
    written(command.folder / "train.py", PARSING + paying("args.prize") + main)
    _, error = command.start("train.py", "--prize", 7, program=sys.executable).communicate()
    assert "train.args.prize is 7.0 here and 1.0 there" in error
    assert "reward at step 1 is 7.0 here and 1.0 there" in error and "env.kwargs" in error
    # An argument that makes no difference is only pointed out.
    process = command.start("train.py", "--length", 7, program=sys.executable)
    assert "args.length is 7 here" in process.communicate()[1] and process.returncode == 0


def test_arguments_are_found_in_a_module_that_only_replayflow_imports(module, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "7"])
    options = module("import sys\nPRIZE = int(sys.argv[1]) if sys.argv[1:] else 1")
    sim = module(f"from {options} import PRIZE" + paying("PRIZE * (self.count == 210)"))
    with pytest.raises(ValueError, match=r"reward at step 210 .*PRIZE is 7 here and 1 there"):
        planned(f"{sim}:Env", {"env.kwargs.length": 1000}, local=False)


def test_what_no_name_gives_away_shows_in_the_trace(imported):
    sim = imported("def make(prize):\n    return lambda: prize\npay = make(1)" + paying("pay()"))
    sim.pay = sim.make(7)
    with pytest.raises(ValueError, match=r"has: reward at step 1 is 7\.0 here and 1\.0 there"):
        planned(sim.Env, local=False)


def test_the_environment_of_the_evaluations_is_compared_too(module, imported):
    sim = imported("""
        BONUS = 0

        class Other(Counting):
            def reset(self, **arguments):
                return super().reset(**arguments)[0] + BONUS, {}

        def shaped(env):
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward + BONUS)
    """)
    sim.BONUS = 2
    plain, complaint = f"{module('')}:Counting", "BONUS is 2 here and 0 there"
    with pytest.raises(ValueError, match=rf"eval\.env_wrappers: .*{complaint}"):
        planned(plain, {"eval.env_wrappers": [sim.shaped]}, local=False)
    with pytest.raises(ValueError, match=rf"eval\.env_id: .*{complaint}"):
        planned(plain, {"eval.env_id": sim.Other}, local=False)


def test_what_differs_by_itself_is_not_refused(imported, processes):
    sim = imported("""
        import random, time, uuid

        PROCESS, STARTED, RUN = os.getpid(), int(time.time()), uuid.uuid4().hex
        LOG, WIND = time.strftime("%Y%m%d-%H%M%S"), random.SystemRandom().choice([-1, 1])
        DECK = list(range(9))

        class Env(Counting):
            def __init__(self):
                super().__init__()
                self.names, self.side = (PROCESS, STARTED, RUN, LOG), random.Random().randrange(2)

            def step(self, action):
                random.shuffle(DECK)
                obs, _, *rest = super().step(action)
                noise = random.SystemRandom().randrange(2) + WIND + self.side + len(self.names)
                return obs + DECK[0], noise + time.monotonic(), *rest
    """)
    assert planned(sim.Env, {"collect.num_envs": 1}, local=False) and len(processes) == 2


def test_a_card_that_stays_in_its_place_while_the_deck_changes_is_not_refused(imported):
    sim = imported("""
        DECK = [0, 1, 2]

        class Env(Counting):
            def step(self, action):
                DECK[2] += 1
                obs, *rest = super().step(action)
                return obs + DECK[0], *rest
    """)
    sim.DECK[:2] = 1, 0  # An earlier episode has left it so.
    with pytest.warns(UserWarning, match="The probe cannot tell"):
        planned(sim.Env, {"collect.num_envs": 1}, local=False)


def test_a_changed_text_is_refused_through_noise_and_beside_a_counter(imported):
    noisy = "(7 if MODE == 'hard' else 1) + np.random.default_rng().normal(0, 0.01)"
    counting = "    def __init__(self):\n        super().__init__()\n        Env.made += 1\n"
    sim = imported("MODE = 'easy'" + paying(noisy) + "    made = 0\n" + counting)
    sim.MODE = "hard"
    with pytest.raises(ValueError, match=r"reward at step 1 is [67]\..*MODE is another text"):
        planned(sim.Env, local=False)


@pytest.mark.filterwarnings("error")
def test_a_draw_at_the_import_and_a_flag_that_an_instance_sets_are_no_difference(imported):
    flagging = "    def __init__(self):\n        super().__init__()\n        Env.ready = True\n"
    sim = imported("BIAS = np.random.randn()" + paying("BIAS") + "    ready = False\n" + flagging)
    assert planned(sim.Env, local=False)


def test_a_simulators_own_history_is_not_refused(imported):
    counting = """
WINS = 0

def won():
    global WINS
    WINS += 1
"""
    sim = imported(counting + paying("won() or float(WINS > 10**6)"))
    sim.WINS += 10**6  # As after a long play.
    with pytest.warns(UserWarning, match="reward at step 1 is 1.0 here.*cannot tell"):
        planned(sim.Env, local=False)


def test_no_process_is_started_where_it_could_show_nothing(
    module, imported, processes, monkeypatch
):
    # Another test may have imported it, as a script that goes on to change it would.
    monkeypatch.delitem(sys.modules, "gymnasium.envs.toy_text.frozen_lake", raising=False)
    name = module("PRIZE = 1" + paying("PRIZE"))
    planned("replayflow/DoubleIntegrator-v0", local=False)
    planned("FrozenLake-v1", local=False)
    planned(imported(paying(1)).Env, local=True)
    for _ in range(2):
        planned(f"{name}:Env", local=False)
    assert not processes
    sys.modules[name].PRIZE = 7
    with pytest.raises(ValueError, match="PRIZE is 7 here and 1 there"):
        planned(f"{name}:Env", local=False)


def test_a_variable_that_the_script_sets_reaches_the_roles_but_no_later_process(
    module, monkeypatch
):
    monkeypatch.setenv("SIM_PRIZE", "7")
    sim = module(paying('float(os.environ.get("SIM_PRIZE", 1))'))
    record = stored(planned(f"{sim}:Env", local=False))
    check_again(record, record.config)
    del os.environ["SIM_PRIZE"]
    with pytest.raises(ValueError, match=r"SIM_PRIZE was 7 in the script .* is not set here"):
        check_again(record, record.config)
    check_again(record, changed(record.config, {"env.check": False}))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("sim.LENGTH = 9", "LENGTH is 9 here and 3 there"),
        ("sim.PRICES['oil'] = 2", r"PRICES\[.oil.\] is 2 here"),
        ("sim.Env.drag = 0.0", "Env.drag is 0.0 here"),
        ("sim.Env(); sim.UNUSED = 1", None),
        ("sim.Env().deal()", None),
        ("sim.HANDS['size'] = 3", None),  # No step calls `deal`, which alone reads that.
    ],
)
@pytest.mark.filterwarnings("ignore:The roles' processes differ")
def test_a_constant_that_the_script_changed_is_refused(tmp_path, monkeypatch, change, complaint):
    source = """
        LENGTH, UNUSED, MADE = 3, 0, 0
        PRICES = {"oil": 1}
        DECK, PILE, HANDS = [2, 1], [1], {"size": 2, "mine": [1]}

        class Env(Counting):
            drag = 0.1

            def __init__(self):
                global MADE
                MADE += 1
                super().__init__(LENGTH + PRICES.get("oil") * self.drag)

            def deal(self):
                list.sort(DECK)
                pile, hand = PILE, HANDS["mine"]
                hand.append(pile.pop())
    """
    monkeypatch.syspath_prepend(written(tmp_path / "tunable.py", source).parent)
    monkeypatch.delitem(sys.modules, "tunable", raising=False)
    exec(change, {"sim": (sim := importlib.import_module("tunable"))})
    planned(sim.Env, local=True)
    if complaint is None:
        planned(sim.Env, local=False)
    else:
        with pytest.raises(ValueError, match=f"{complaint}.*env.kwargs"):
            planned(sim.Env, local=False)


RULED = """
    from dataclasses import dataclass

    GOAL = np.array([1.0, 2.0])

    @dataclass
    class Rules:
        prize: int = 1

    RULES = Rules()

    class Env(Counting):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, self.pay(), *rest

        def pay(self):
            return RULES.prize * (GOAL.sum() < 0)
"""


def test_a_changed_value_that_random_steps_never_reach_is_named_in_a_warning(imported):
    sim = imported(RULED)
    sim.RULES.prize = 7
    with pytest.warns(UserWarning, match=r"RULES\.prize is 7 here and 1 there.*env\.kwargs"):
        planned(sim.Env, local=False)


def test_an_exclusive_simulator_is_compared_without_an_instance_in_this_process(imported):
    sim = imported(RULED)
    sim.Env.pay = lambda self: 7
    planned(sim.Env, local=True)
    alone = {"env.exclusive": "process", "collect.collectors": 1, "eval.episodes": 0}
    made = []
    sim.Env.__init__ = lambda self: made.append(self)
    with pytest.warns(UserWarning, match=r"Env\.pay is the function .* here.*env\.kwargs"):
        planned(sim.Env, alone, local=True)
    assert not made
