"""The files in infra/, as far as they can be checked without a container engine."""

import re
import shlex
import tomllib

import pytest
from ruamel.yaml import YAML

from replayflow.pipeline.services.redis_server import SETTINGS
from tests.support.commands import ROOT

INFRA = ROOT / "infra"


@pytest.fixture(scope="module")
def services():
    return YAML(typ="safe").load(INFRA / "compose.yaml")["services"]


def settings_in(text):
    return dict(filter(None, (shlex.split(line, comments=True)[:2] for line in text.splitlines())))


def test_redis_is_as_durable_as_the_embedded_one():
    settings = settings_in((INFRA / "redis.conf").read_text())
    assert settings.items() >= {**SETTINGS, "bind": "127.0.0.1"}.items()
    config = YAML(typ="safe").load(INFRA / "compose.yaml")["configs"]["redis"]
    assert settings_in(config["content"]).items() >= SETTINGS.items()


def test_workers_start_in_the_users_folder_and_mount_no_other_file_of_the_host(services):
    for name in ("training", "learners", "collectors"):
        assert services[name]["working_dir"] == "/code"
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    assert all(re.match(r"\w+:/data$|\$\{CODE:.*:/code", mount) for mount in mounts)


def test_each_argument_of_the_image_can_be_set_and_has_the_same_default(services):
    arguments = re.findall(r'(?m)^ARG (\w+)="?([^"\n]*)', (INFRA / "Dockerfile").read_text())
    expected = {name: f"${{{name}:-{default}}}" for name, default in arguments}
    assert services["prefect"]["build"]["args"] == expected
    assert expected.keys() >= {"EXTRAS", "USER_ID"}


def test_nothing_is_published_beyond_loopback_by_default(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port.rsplit(":", 2)[0] for port in ports] == ["${LISTEN:-127.0.0.1}"] * 2


def test_passwords_have_no_default_and_are_on_no_command_line(services):
    uses = re.findall(r"\$\{\w+_PASSWORD(..)", (INFRA / "compose.yaml").read_text())
    assert set(uses) == {":?"}
    for service in services.values():
        assert "PASSWORD" not in f"{service['command']} {service.get('healthcheck')}"


def test_the_image_is_given_all_that_the_package_is_built_from():
    copies = re.findall(r"(?m)^COPY (.+) \S+$", (INFRA / "Dockerfile").read_text())
    copied = {source for sources in copies for source in sources.split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    linked = [link.resolve().name for link in (ROOT / "replayflow").iterdir() if link.is_symlink()]
    assert copied >= {*wheel["packages"], *linked, project["project"]["readme"], "pyproject.toml"}
    assert copied == set(re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / source).exists() for source in copied)
