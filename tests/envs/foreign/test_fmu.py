"""An FMU as the simulator, in FMI 2 and 3."""

import tempfile
import tomllib
import zipfile
from contextlib import closing
from pathlib import Path

import fmpy
import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Config, validate_env
from replayflow.pipeline.config.layering import merged
from replayflow.pipeline.envs.foreign.expressions import Formula
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.views.terminal.fmu import first_look

FULL_POWER = np.float32([9000])


@pytest.fixture(params=["tank2.fmu", "tank.fmu"])
def file(request, languages):
    return languages / request.param


@pytest.fixture
def tank(file, languages):
    """Makes the example's task, with these `env.kwargs` laid over its own."""
    own = tomllib.loads((languages / "tank_fmu.toml").read_text())["env"]["kwargs"]

    def make(**kwargs):
        config = Config.load(env=str(file), set={"env.kwargs": merged(own, kwargs)})
        return closing(Recipe.of(config).make(1).env)

    return make


def test_it_steps_exactly_as_under_fmpy_alone(tank, file):
    start = {"water.T": 41.5, "setpoint": 47, "flow": 1.25, "seed": 12}
    alone = fmpy.simulate_fmu(
        file,
        start_values=start | {"power": 3000},
        output_interval=20,
        output=["water.T", "flow"],
        validate=False,
    )
    with tank(start=start, info={"T": "water.T", "flow": "flow", "time": "time"}) as env:
        for _ in range(2):  # The second episode begins as anew as the first.
            env.reset()
            infos = [env.step(np.float32([3000]))[4] for _ in range(100)]
            assert [(i["time"], i["T"], i["flow"]) for i in infos] == alone[1:].tolist()
    assert len(np.unique(alone["flow"])) > 1


def test_a_seed_draws_the_starting_values_from_their_ranges(tank):
    with tank() as env, tank() as other:
        firsts = np.array([env.reset(seed=seed)[0] for seed in range(200)])
        assert np.array_equal(firsts[7], other.reset(seed=7)[0])
    assert np.allclose(firsts.min(axis=0), [35, 40, 0, 0.5], atol=0.4)
    assert np.allclose(firsts.max(axis=0), [55, 55, 0, 2], atol=0.4)


def heat_until_the_end(env):
    env.reset(seed=0)
    return next(step for step in (env.step(FULL_POWER) for _ in range(99)) if step[2])


@pytest.mark.parametrize("kwargs", [{"start": {"trips_at": 60}}, {"terminated": "water.T >= 60"}])
def test_the_fmu_or_a_formula_terminates_an_episode(tank, kwargs):
    with tank(**kwargs) as env:
        obs, reward, *_ = heat_until_the_end(env)
    assert 60 <= obs[0] < 62 and reward == pytest.approx(obs[1] - obs[0], abs=1e-4)


def test_a_failed_step_ends_the_run_or_with_a_reward_for_it_the_episode(tank):
    complaint = (
        r"(?s)step from \d+ s, with power = 9000.*boils_at = 60.*The water boils.*failure_rew"
    )
    with tank(start={"boils_at": 60}) as env, pytest.raises(ValueError, match=complaint):
        heat_until_the_end(env)
    with tank(start={"boils_at": 60}, failure_reward=-500) as env:
        for _ in range(2):
            obs, reward, _, _, info = heat_until_the_end(env)
            assert obs[0] < 60 and reward == -500 and info["solver_failure"] == 1


def test_a_truth_value_among_the_inputs_makes_a_joint_action(tank):
    with tank(inputs=[{"name": "power", "high": 0.1}, {"name": "enabled"}]) as env:
        assert env.action_space["enabled"] == spaces.Discrete(2)
        assert 0.0999 < env.action_space["power"].high.item() <= 0.1
        env.reset(seed=0)
        heater = [env.step({"power": [0.1], "enabled": np.int64(on)})[0][2] for on in (0, 1)]
    assert heater == [0, pytest.approx(0.03)]


@pytest.mark.parametrize("file", ["tank.fmu"], indirect=True)
def test_an_array_of_fmi_3_is_observed_whole(tank):
    with tank(outputs=["temperatures", "time"], reward="temperatures[1] - water.T") as env:
        env.reset(seed=0)
        obs, reward, *_ = env.step(FULL_POWER)
    assert (obs[0], obs[2], reward, len(obs)) == (12, 20, 0, 3)


@pytest.mark.parametrize("file", ["tank.fmu"], indirect=True)
@pytest.mark.parametrize(
    ("kwargs", "complaint"),
    [
        ({"outputs": ["water.t"]}, "no variable 'water.t'.*Did you mean 'water.T'"),
        ({"inputs": [{"name": "litres", "low": 1, "high": 2}]}, "causality parameter"),
        ({"inputs": [{"name": "power", "high": 1e4}]}, "within 0 to 9000"),
        ({"inputs": [{"name": "power"}, {"name": "power"}]}, "twice"),
        ({"start": {"temperatures": 3}}, "calculates 'temperatures' itself"),
        ({"start": {"seed": 0.5}}, "whole numbers"),
        ({"start": {"flow": [2, 1]}}, "rising order"),
        ({"litres": 3}, r"no setting of an FMU.*env\.kwargs\.start"),
        ({"step": 0}, r"env\.kwargs\.step is wrong"),
        ({"reward": "-abs(T)"}, "reward: 'T' is no variable"),
    ],
)
def test_a_wrong_setting_is_named(tank, kwargs, complaint):
    with pytest.raises(ValueError, match=complaint):
        tank(**kwargs)


def test_the_first_look_lists_the_variables_and_is_a_settings_file_that_works(
    file, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data, text = first_look(str(file))
    assert data["variables"][0]["name"] == "power" and "# setpoint " in text
    (settings := tmp_path / "tank.toml").write_text(text)
    validate_env(Config.load(settings, set={"env.check": False}))
    assert list(tmp_path.iterdir()) == [settings]  # No unpacked copy is left.


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda name, data: (name, data.replace(b"<CoSimulation", b"<ModelExchange")), "no co-sim"),
        (
            lambda name, data: (
                f"binaries/win64/{Path(name).stem}.dll" if "/" in name else name,
                data,
            ),
            "has win64",
        ),
        (lambda name, data: (name, data[:50] if "/" in name else data), "Cannot load"),
        (lambda name, data: (name, b""), "no FMU that can be read"),
    ],
)
def test_an_fmu_that_cannot_be_stepped_here_is_refused(change, complaint, languages, tmp_path):
    with (
        zipfile.ZipFile(languages / "tank2.fmu") as old,
        zipfile.ZipFile(tmp_path / "a.fmu", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    with pytest.raises(ValueError, match=complaint):
        validate_env(Config.load(languages / "tank_fmu.toml", env=str(tmp_path / "a.fmu")))


def test_a_variable_takes_its_bounds_from_its_type_and_a_types_own_limit_is_none(tmp_path):
    description = """<fmiModelDescription fmiVersion="2.0" modelName="m" guid="g">
        <CoSimulation modelIdentifier="m"/>
        <TypeDefinitions>
            <SimpleType name="Gear">
                <Enumeration><Item name="low" value="1"/><Item name="high" value="2"/></Enumeration>
            </SimpleType>
            <SimpleType name="Kelvin"><Real unit="K" min="0" max="1.79e308"/></SimpleType>
        </TypeDefinitions>
        <ModelVariables>
            <ScalarVariable name="gear" valueReference="0" causality="input" variability="discrete">
                <Enumeration declaredType="Gear" start="1"/>
            </ScalarVariable>
            <ScalarVariable name="T" valueReference="1" description="a&#10;[b]&#x202e;">
                <Real declaredType="Kelvin"/>
            </ScalarVariable>
        </ModelVariables>
    </fmiModelDescription>"""
    with zipfile.ZipFile(tmp_path / "m.fmu", "w") as fmu:
        fmu.writestr("modelDescription.xml", description)
        fmu.writestr(f"binaries/{fmpy.platform}/m{fmpy.sharedLibraryExtension}", "")
    data, text = first_look(str(tmp_path / "m.fmu"))
    found = [(one["type"], one["low"], one["high"], one["unit"]) for one in data["variables"]]
    assert found == [("Integer", 1, 2, None), ("Real", 0, None, "K")]
    assert list(tomllib.loads(text)) == ["env"] and "\u202e" not in text


VALUES = {"der(h)": 2.0, "pipe[1,2].T": 3.0, "my var": 5.0, "max": 7.0, "in": 11.0, "v": [1.0, 4.0]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("der(h) ** 2 - pipe[1, 2].T", 1),
        ("'my var' * 'in'", 55),
        ("max(max, 1) + sum(v) + v[1]", 16),
        ("-10 * (1 < der(h) < 3 and not v[0] > 1)", -10),
        ("1 if der(h) > 5\n else sqrt(v[1])", 2),
        ("-der(h)  # tracking\n  - v[1]  # energy", -6),
    ],
)
def test_a_formula_reads_names_as_modelica_writes_them(text, value):
    assert Formula(text, VALUES, "reward")(VALUES) == value


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getpid()",
        "v.__class__",
        "[x for x in v]",
        "lambda: 1",
        "'text' * 9",
        "der(h) ^ 2",
        "1 +",
        "9 ** 9 ** 9",
        "log(der(h) - 2)",
        "v",
    ],
)
def test_a_formula_runs_no_code_and_gives_a_finite_number(text):
    with pytest.raises(ValueError, match=r"^reward"):
        Formula(text, VALUES, "reward")(VALUES)
