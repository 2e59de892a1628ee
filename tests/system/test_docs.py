import re
import shutil
import sys

import pytest

from replayflow import Config
from scripts.generate_docs import GENERATED
from tests.support.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page_name(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_docs_are_current(path):
    assert path.read_text() == GENERATED[path](), "Run scripts/generate_docs.py."


def anchors(page):
    """The names by which GitHub lets a link lead to each of a page's headings."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    headings = (re.sub(r"\]\(.*?\)", "", one) for one in re.findall(r"(?m)^#+ (.+)", prose))
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=page_name)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_an_index_leads_to_every_page():
    indexes = [page for page in PAGES if page.name == "README.md"]
    assert set(PAGES) - {file for page in indexes for file, _ in links(page)} == {PAGES[0]}


def test_the_example_settings_are_valid(tmp_path):
    (tmp_path / "page.toml").write_text(
        re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/reference/settings.md").read_text())[1]
    )
    assert Config.load(tmp_path / "page.toml").agent.hidden == (64, 64)
    assert Config.load(ROOT / "examples/apex_atari.toml").learn.batch_size == 512
    for stem in ("minigrid", "highway"):
        assert Config.load(ROOT / f"examples/{stem}.toml").env.id.startswith(stem)


TRAINED_BY_COMMANDS = {
    "memory.md": ("hidden", "hidden_velocity.py:cartpole", {"agent.memory": 8}),
    "multi-agent.md": ("rovers", "rovers.py:Rovers", {}),
    "sets.md": ("queue", "dispatch.py:Dispatch", {"env.picks": "obs"}),
}
"""The runs that a page's Python uses after its commands have trained them. Here they are short."""


def python_blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=page_name)
def test_python_examples_run(page, cli, trainer):
    shutil.copytree(ROOT / "examples", cli.folder / "examples")
    if page.name in TRAINED_BY_COMMANDS:
        run, env, settings = TRAINED_BY_COMMANDS[page.name]
        job = trainer(f"{ROOT}/examples/{env}", {"steps": 300, **settings}, run=run).train_async()
        job.result()
        if f"--out {run}.onnx" in page.read_text():
            job.export(cli.folder / f"{run}.onnx")
    (cli.folder / "example.py").write_text("\n".join(python_blocks(page)))
    example = cli.start("example.py", program=sys.executable)
    _, errors = example.communicate()
    assert example.returncode == 0, errors
