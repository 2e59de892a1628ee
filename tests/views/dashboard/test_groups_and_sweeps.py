"""The pages and reports of groups and sweeps show what their runs did, as they stand now."""

import re

from playwright.sync_api import expect

from replayflow import Job, Trainer
from replayflow.pipeline.progress.events import Event, Trial
from replayflow.pipeline.runs import reports, trials
from replayflow.pipeline.runs.lease import take_over
from replayflow.pipeline.runs.run import Run
from tests.support.pages import chart, figure, share_drawn, step_shown, tile, values_at, visit
from tests.support.simulators.dials import STUBBORN, Dial, Till

MARKUP = "<img src=x>"


def test_a_sweep_shows_its_winners_settings_and_names_the_nearest_dot(
    page, trainer, name, report, url, tmp_path
):
    over = {"agent.kwargs.action": [1, 9, 5], "env.kwargs.fault": [MARKUP]}
    settings = {"steps": 300, "agent.kind": STUBBORN, "eval.env_kwargs.fault": None}
    trainer(Till, settings).sweep(over).result()
    expect(page.get_by_role("button", name="sweep of 4")).to_be_visible()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#trials tbody a")).to_have_text([f"{name}-{n}" for n in (1, 2, 0)])
    expect(page.locator("#trials")).to_contain_text(f"{name}-1 wins")
    expect(page.locator("#trials tbody")).to_contain_text(MARKUP)
    expect(tile(page, "Best return")).to_contain_text(
        re.compile("^Best return9 .*the winner, on fresh")
    )
    expect(tile(page, "Eval return")).to_have_count(0)
    Job.attach(f"{name}-1", url=url, home=tmp_path).delete()
    expect(page.locator("#charts")).to_contain_text("Nothing has been measured")
    page.get_by_text("All settings").click()
    for table in (page.locator("#differences"), page.locator("#settings"), report(name)):
        row = table.locator("tr", has_text=re.compile(r"^\s*agent.kwargs.action"))
        expect(row.locator("td").nth(1)).to_have_text("9")
        expect(row).to_contain_text("[1, 9, 5]")

    title = "Return against env.kwargs.fault"  # All three dots have the same x there.
    area = chart(page, title)
    box = area.bounding_box()
    for height, told in ((0.1, f"{name}-1: 9"), (0.5, f"{name}-2: 5"), (0.9, f"{name}-0: 1")):
        area.hover(position={"x": box["width"] / 2, "y": box["height"] * height})
        expect(figure(page, title).locator(".told")).to_have_text(told)


def test_a_trials_page_has_its_error_its_state_and_all_its_runs(page, trainer, name, store):
    over = {"env.kwargs.fault": ["none", "refuses", "harmless"]}
    job = trainer(Dial, {"steps": 300, "eval.env_kwargs.fault": None}).sweep(over, seeds=2)
    winner, sweep = job.best(), Run.open(store, name)
    every = trials.read_trials(sweep)
    [refused] = (one for one in every if one.state == "failed")
    [won] = (one for one in every if one.run == winner.run)
    [last] = (one for one in every if one not in (refused, won))
    trials.save_trial(sweep, every.index(last), Trial(**dict(last) | {"state": "pruned"}))
    for run in map(sweep.member, last.runs):
        reports.publish(run := take_over(run), Event(run=run.name, state="stopped", progress=1))

    def open_trial(trial):
        visit(page, f"runs={name}")
        page.locator("#trials").get_by_role("link", name=trial.run, exact=True).click()

    open_trial(refused)
    expect(page.locator("h1")).to_have_text(f"Trial {refused.run}")
    expect(page.locator("#trial tbody")).to_have_text("env.kwargs.faultrefuses")
    expect(page.locator(".error .cause")).to_contain_text("no such dial")

    open_trial(winner)
    runs = [*won.runs, *winner.runs]
    assert len(set(runs)) == 4
    expect(page.locator("#summary tbody a")).to_have_text(runs)

    visit(page, f"runs={last.runs[0]}")
    expect(page.locator("#title .badge")).to_have_text("pruned")
    expect(tile(page, "Progress")).not_to_contain_text("%")


def test_a_group_follows_a_member_that_is_resumed_or_deleted(
    page, trainer, name, report, url, tmp_path
):
    place = {"url": url, "home": tmp_path}
    first, second = trainer(Dial, {"steps": 300}, runs=2).train()
    page.get_by_role("link", name=name, exact=True).click()
    steps = tile(page, "Steps").locator("strong")
    expect(steps).to_have_text(f"{first.env_steps + second.env_steps:,}")

    [first] = Trainer.resume(first.run, steps=1200, **place).result()
    expect(page.locator("#differences tbody tr").first).to_have_text("steps1200 or 300")
    expect(steps).to_have_text(total := f"{first.env_steps + second.env_steps:,}")
    assert total in report(name).inner_text("table")

    Job.attach(second.run, **place).delete()
    expect(steps).to_have_text(f"{first.env_steps:,}")
    expect(figure(page, "Eval return")).not_to_contain_text("median")
    assert step_shown(values_at(page, chart(page, "Eval return"), 0.999)) == first.env_steps

    Job.attach(first.run, **place).delete()
    expect(page.get_by_text("Its runs have been deleted")).to_be_visible()
    expect(page.locator("#title .badge")).to_have_text("finished")
    expect(tile(page, "Time")).to_contain_text("0:00:00")


def test_a_groups_best_return_is_one_labelled_figure(page, finished_group, report):
    finished_group("seeds", {100: 137}, {100: 133}, {100: 10})
    expect(page.locator(".runs tbody tr", has_text="group of 3")).to_contain_text("mean 93.3")
    page.get_by_role("link", name="seeds", exact=True).click()
    for shown in (tile(page, "Best return"), report("seeds").locator("table").first):
        expect(shown).to_contain_text(re.compile(r"Best return.*93\.3", re.DOTALL))
        expect(shown).to_contain_text("the mean of 3 runs, which range from 10 to 137")


def test_a_median_is_drawn_only_where_most_runs_reach(page, finished_group, report):
    finished_group("pair", {100: 100, 1000: 100}, {500: 0, 2000: 0})
    finished_group(
        "trio", *({0: score, end: score} for score, end in ((1, 500), (2, 1000), (9, 2000)))
    )
    finished_group("apart", {100: 1}, {200: 1})
    visit(page, "runs=pair")
    area = chart(page, "Eval return")
    expect(values_at(page, area, 0.01)).to_contain_text(re.compile("policy50.*at 500, median of 2"))
    expect(values_at(page, area, 0.99)).to_contain_text(re.compile("policy50.*at (9..|1,000)"))
    assert 0.45 < share_drawn(area, 0) < 0.55

    visit(page, "runs=apart")
    expect(page.locator("#charts")).to_contain_text("too little of this axis in common")

    visit(page, "runs=trio")
    for tab in (page, report("trio")):
        caption = tab.locator("figcaption", has_text="Eval return").first
        expect(caption).to_contain_text("median of 3 runs; faint: median of 2 of 3 runs")
