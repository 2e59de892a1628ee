import re
import sys

import pytest

from replayflow import Config
from scripts.generate_docs import GENERATED
from tests.support.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_docs_are_current(path):
    assert path.read_text() == GENERATED[path](), "Run scripts/generate_docs.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_settings_are_valid(tmp_path):
    (tmp_path / "page.toml").write_text(
        re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/reference/settings.md").read_text())[1]
    )
    assert Config.load(tmp_path / "page.toml").agent.hidden == (64, 64)
    assert Config.load(ROOT / "examples/apex_atari.toml").learn.batch_size == 512
    for stem in ("minigrid", "highway"):
        assert Config.load(ROOT / f"examples/{stem}.toml").env.id.startswith(stem)


def python_blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page)], ids=lambda path: path.name
)
def test_python_examples_run(page, cli):
    (cli.folder / "example.py").write_text("\n".join(python_blocks(page)))
    example = cli.start("example.py", program=sys.executable)
    _, errors = example.communicate()
    assert example.returncode == 0, errors
