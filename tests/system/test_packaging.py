"""The built package has one top-level name, and leaves a project's own modules to it."""

import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.commands import QUICK_FLAGS, ROOT

SIMULATOR = """
import gymnasium

import cli
import flows.etl
import pipeline.features


def make():
    print("own modules:", cli.OWNER, flows.etl.OWNER, pipeline.features.OWNER)
    return gymnasium.make("CartPole-v1")
"""


def build(target, source, folder):
    program = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
    subprocess.run(program, cwd=source, check=True, capture_output=True)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build("wheel", ROOT, tmp_path_factory.mktemp("wheel"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }


def test_the_wheel_has_every_source_file_under_one_name(wheel):
    sources = [ROOT / "cli.py", *(ROOT / "flows").rglob("*"), *(ROOT / "pipeline").rglob("*")]
    files = [file for file in sources if file.is_file() and file.suffix != ".pyc"]
    assert contents(wheel).keys() >= {f"replayflow/{file.relative_to(ROOT)}" for file in files}
    assert {name.partition("/")[0] for name in contents(wheel)} == {"replayflow"}


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as archive:
        assert all(member.isfile() for member in archive)
        archive.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    assert contents(build("wheel", source, tmp_path / "wheel")) == contents(wheel)


def test_it_trains_beside_a_projects_own_packages(cli, wheel, name, tmp_path_factory):
    for file in ("cli.py", "flows/etl.py", "pipeline/__init__.py", "pipeline/features.py"):
        (cli.folder / file).parent.mkdir(exist_ok=True)
        (cli.folder / file).write_text("OWNER = 'project'")
    (cli.folder / "sim.py").write_text(SIMULATOR)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path_factory.mktemp("site"))
    cli.environment["PYTHONPATH"] = str(site)
    on_torch = ("--set", "learn.backend=torch")  # A new copy of the kernels would be compiled anew.
    cli("train", "sim.py:make", "--run", name, "--steps", 400, *QUICK_FLAGS, *on_torch)
    assert "collector-0: own modules: project project project" in cli("logs", name).out


def test_the_tests_own_install_has_no_other_top_level_name():
    names = "[name for name in ('cli', 'flows', 'pipeline', 'replayflow') if find_spec(name)]"
    program = [sys.executable, "-I", "-c", f"from importlib.util import find_spec; print(*{names})"]
    assert subprocess.check_output(program, text=True) == "replayflow\n"
