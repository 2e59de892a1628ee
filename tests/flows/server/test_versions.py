"""Which versions of Prefect may be installed, and where its undocumented parts may be used."""

import ast
import tomllib
from importlib.metadata import version

from packaging.requirements import Requirement

from tests.support.commands import ROOT

TESTED = ["3.9.8", "3.9.9"]

DOCUMENTED = {
    "prefect",
    *(f"prefect.{name}" for name in ("artifacts", "blocks.system", "cache_policies", "exceptions")),
    *(
        f"prefect.{name}"
        for name in ("logging", "runtime", "settings", "states", "workers.process")
    ),
    *(f"prefect.{name}" for name in ("deployments", "deployments.runner", "types.entrypoint")),
    *(f"prefect.client.schemas.{name}" for name in ("actions", "filters", "objects", "responses")),
}


def test_only_versions_that_were_tested_can_be_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [prefect] = [r for r in map(Requirement, project["dependencies"]) if r.name == "prefect"]
    versions = [f"{a}.{b}.{c}" for a in (3, 4) for b in range(20) for c in range(40)]
    assert list(prefect.specifier.filter(versions)) == TESTED
    assert version("prefect") in TESTED


def undocumented_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else []
            modules = modules or [alias.name for alias in node.names]
            yield from (m for m in modules if m.split(".")[0] == "prefect" and m not in DOCUMENTED)


def test_undocumented_parts_are_used_only_in_one_package():
    patterns = ("flows/**/*.py", "infra/*.py", "replayflow*/**/*.py", "examples/*.py")
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    folders = {file.parent for file in files if any(undocumented_uses(file.read_text()))}
    assert folders == {ROOT / "flows" / "server"}
