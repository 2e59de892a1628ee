"""The files in infra/, as far as they can be checked without a container engine."""

import re
import shlex
import tomllib

import pytest
from ruamel.yaml import YAML

from pipeline.services.redis_server import SETTINGS
from tests.commands import ROOT

INFRA = ROOT / "infra"


@pytest.fixture(scope="module")
def services():
    return YAML(typ="safe").load(INFRA / "compose.yaml")["services"]


def test_redis_is_as_durable_as_the_embedded_one():
    lines = [
        shlex.split(line, comments=True) for line in (INFRA / "redis.conf").read_text().splitlines()
    ]
    settings = dict(filter(None, lines))
    assert settings.items() >= {**SETTINGS, "bind": "127.0.0.1"}.items()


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
    assert copied >= {*wheel["only-include"], project["project"]["readme"], "pyproject.toml"}
    assert copied == set(re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / source).exists() for source in copied)
