"""The charts keep every run and every point, and the address and the keyboard reach all of them."""

import csv
import re

from playwright.sync_api import expect

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.views.report.writing import write_report
from tests.support.pages import (
    chart,
    figure,
    read_with_keys,
    share_drawn,
    step_shown,
    values_at,
    visit,
    zoom,
)
from tests.support.servers import wait_for

LONG_NAME = "an-experiment-with-a-very-long-name-and-another-learning-rate"


def test_a_line_that_crosses_a_zoom_stays(page, finished):
    finished("dense", {step: step / 100 for step in range(0, 1001, 50)})
    finished("sparse", {0: 90, 1000: 100})
    visit(page, "runs=dense,sparse")
    zoom(area := chart(page, "Eval return"), 0.4, 0.6)
    expect(page).to_have_url(re.compile("zoom=[34]"))
    assert 400 <= step_shown(values_at(page, area, 0.5)) <= 600
    assert share_drawn(area, 0) > 0.95 < share_drawn(area, 1)


def test_a_slow_simulators_speed_is_shown(page, finished, store):
    run = finished("slow", {600: 1})
    store.call("DEL", run.keys.history)
    for seq in range(1, 81):  # There are four events a second, and the steps come in blocks of 60.
        steps, clock = 60 * (seq // 8), {"time": seq / 4, "seconds": seq / 4}
        event = Event(
            run="slow", state="running", env_steps=steps, learner_steps=steps // 4, **clock
        )
        store.call("XADD", run.keys.history, seq, "event", event.model_dump_json())
    visit(page, "runs=slow")
    for title, speed in (("Environment steps per second", "30"), ("Updates per second", "7.5")):
        assert {text.split()[2] for text in read_with_keys(page, title)} == {speed}


def test_every_evaluation_of_a_quick_run_is_in_the_chart_and_the_csv(page, finished, tmp_path):
    scores = {100: 10, 200: 500, 300: 30, 400: 40}
    run = finished("quick", scores, seconds=1)  # The run's clock has not ticked between them.
    visit(page, "runs=quick&axis=seconds")
    shown = [int(text.split()[2]) for text in read_with_keys(page, "Eval return")]
    assert shown == list(scores.values())

    write_report([run], tmp_path / "quick.csv")
    rows = [row for row in csv.DictReader((tmp_path / "quick.csv").open()) if row["row"] != "event"]
    assert {int(row["env_steps"]): int(row["eval_return"]) for row in rows} == scores


def test_the_address_holds_the_whole_view(page, browser, finished):
    for name, best in (("kept-a", 2), ("other", 5), ("kept-b", 1)):
        finished(name, dict.fromkeys(range(0, 1001, 100), best))
    page.get_by_label("Filter").fill("kept")
    page.get_by_role("button", name="Best return").click()
    for name in ("kept-a", "kept-b"):
        page.get_by_label(f"Choose {name}").check()
    page.reload()
    expect(page.locator(".runs tbody a")).to_have_text(["kept-a", "kept-b"])
    expect(page.get_by_label("Filter")).to_have_value("kept")

    page.get_by_role("button", name="Compare 2").click()
    page.get_by_role("button", name="updates").click()
    expect(values_at(page, chart(page, "Eval return"), 0.5)).to_contain_text("updates")
    zoom(chart(page, "Eval return"), 0.2, 0.6)
    page.get_by_text("All settings").click()
    expect(page).to_have_url(re.compile("open=settings"))
    with browser.new_page() as shared:
        shared.goto(page.url)
        expect(shared.get_by_role("button", name="updates", pressed=True)).to_be_visible()
        expect(shared.locator("#settings table")).to_be_visible()
        assert step_shown(values_at(shared, chart(shared, "Eval return"), 0.99)) == 300
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("kept")


def test_eight_runs_with_long_names_can_be_told_apart(page, finished):
    names = [f"{LONG_NAME}-{number}" for number in range(8)]
    for number, name in enumerate(names):
        settings = {"agent.hidden": [32] * 11 + [number + 1]}
        finished(
            name, {0: number, 1000: number}, settings, "CartPole-v1" if number else "Acrobot-v1"
        )
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 700})
        visit(page, "")
        expect(page.get_by_role("button", name="Best return")).to_be_in_viewport(ratio=1)
        visit(page, f"runs={','.join(names)}")
        expect(page.locator("#summary")).to_contain_text(re.compile("Acrobot-v1.*CartPole-v1"))
        area = chart(page, "Eval return")
        wait_for(lambda area=area: all(share_drawn(area, n) > 0.9 for n in range(8)), 10)
        tip = values_at(page, area, 0.9)
        for place in (tip, page.locator("#key"), page.locator("#differences thead")):
            expect(place.locator(".name")).to_have_text([f"{n + 1}…{n}" for n in range(8)])
        expect(tip).to_be_in_viewport(ratio=1)
        page.get_by_text("All settings").click()
        page.mouse.wheel(0, 500)
        expect(page.locator("#key")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_keyboard_alone_reaches_a_chart_and_finds_its_way_back(page, finished):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {target}")

    finished("first", {step: step / 10 for step in range(0, 1001, 100)})
    tab_to(link := page.get_by_role("link", name="first"))
    finished("second", {0: 0})
    expect(page.locator(".runs tbody a")).to_have_text(["second", "first"])
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    chart(page, "Eval return")
    tab_to(figure(page, "Eval return").locator(".plot"))
    for key in ("End", "ArrowLeft", "+"):
        page.keyboard.press(key)
    expect(page.locator(".tip")).to_contain_text("policy90at 900")
    expect(page).to_have_url(re.compile("zoom=450,950"))
    page.go_back()
    expect(link).to_be_focused()
