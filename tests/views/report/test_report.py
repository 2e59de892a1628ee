"""Reports as HTML and CSV, in which users' text stays text."""

import csv
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from replayflow import RunFailedError, Trainer
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.report.writing import write_report
from replayflow.pipeline.views.text import harmless
from tests.support.simulators.basic import Breaking, Counting

MARKUP = "</pre><script>document.title='run'</script><img src=x> [bold red]x[/] \x1b[2J ```"


def formula(obs, action, next_obs, info):
    return {"=SUM(A1)<b>": 1.0}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def runs(trainer, store, name):
    """A group, and a run with markup in its settings and its error."""
    trainer(runs=2).train()
    settings = {
        "env.kwargs": {"message": MARKUP, "after": 300},
        "metrics.custom": [formula],
        "steps": 10**6,
    }
    with pytest.raises(RunFailedError):
        trainer(Breaking, settings, run=f"-{name}").train()
    return [Run.open(store, name), Run.open(store, f"-{name}")]


def test_users_text_stays_text_in_the_page_and_the_csv(runs, tmp_path):
    write_report(runs, tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links) and page.tags.count("svg") >= 12
    assert f"RuntimeError: {harmless(MARKUP)}" in page.text and "=SUM(A1)<b>" in page.text

    write_report(runs, tmp_path / "report.csv")
    rows = list(csv.DictReader((tmp_path / "report.csv").open()))
    assert {row["run"] for row in rows} == {*runs[0].record.members, f"'{runs[1].name}"}
    assert rows[-1]["metrics.=SUM(A1)<b>"] == "1" and rows[0]["metrics.=SUM(A1)<b>"] == ""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_charts_and_runs_nothing(runs, tmp_path):
    write_report(runs, tmp_path / "report.html")
    command = [
        *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *["--no-sandbox"] * (os.geteuid() == 0),
        *(
            f"--user-data-dir={tmp_path / 'profile'}",
            "--dump-dom",
            (tmp_path / "report.html").as_uri(),
        ),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"<title>replayflow: {runs[0].name}" in dom
    assert Page(dom).tags.count("svg") >= 12 and "script" not in Page(dom).tags


def test_a_report_marks_a_change_of_task(trainer, store, url, name, tmp_path):
    [first] = trainer(Counting, {"steps": 400}).train()
    Trainer.resume(name, steps=800, set={"env.kwargs.length": 4}, url=url, home=tmp_path).result()
    write_report([Run.open(store, name)], tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert f"The task changed at {first.env_steps} steps: env.kwargs." in Page(html).text
    assert "stroke-dasharray" in html
