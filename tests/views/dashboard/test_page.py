"""The dashboard, through its command and in a real browser."""

import re
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from replayflow import RunFailedError
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs import reports, workers
from tests.support.simulators.basic import Breaking
from tests.support.simulators.dials import Dial

MARKUP = "</pre><script>document.title='ran'</script><img src=x>"


def marked(obs, action, next_obs, info):
    return {MARKUP: 1.0}


def chart(page, title):
    """Its plotting area, once it is drawn."""
    figure = page.locator("figure").filter(has=page.get_by_text(title, exact=True))
    figure.scroll_into_view_if_needed()
    expect(figure.locator("canvas")).to_be_visible()
    return figure.locator(".u-over")


def values_at(page, area, share):
    box = area.bounding_box()
    area.hover(position={"x": box["width"] * share, "y": 20})
    return page.locator(".tip:visible")


def step_shown(tip):
    return int(re.search(r"at ([\d,]+)", tip.inner_text())[1].replace(",", ""))


def test_a_run_is_followed_from_its_start_to_its_end(page, trainer, name, store):
    expect(page.locator(".empty pre")).to_contain_text("replayflow train CartPole-v1 --redis")
    job = trainer("MountainCar-v0", {"env.max_episode_steps": 20, "steps": 10**9}).train_async()
    page.get_by_role("link", name=name).click()
    expect(page.locator("#title .badge")).to_have_text("running")
    expect(page.locator("#work tbody tr")).to_have_count(4)
    expect(page.locator("#work")).to_contain_text("waits for")
    steps = page.locator(".tile", has_text="Steps").locator("strong")
    expect(steps).not_to_have_text(steps.inner_text())
    workers.log(job._run, "collector-0", ["a line of the simulator's"])
    expect(page.locator("#logs")).to_contain_text("collector-0 a line of the simulator's")

    job._run.end("steps")
    [result] = job.result()
    expect(page.locator("#title .badge")).to_have_text("finished")
    expect(steps).to_have_text(f"{result.env_steps:,}")
    expect(page.locator("#work tbody tr")).to_have_count(0)
    expect(page.locator("#findings")).to_contain_text("no_reward")
    tip = values_at(page, chart(page, "Greedy return"), 0.999)
    expect(tip).to_contain_text(re.compile(f"policy-20at {result.env_steps:,}"))
    expect(
        values_at(page, chart(page, "Priorities drawn: 10th to 90th percentile"), 0.9)
    ).to_contain_text(" to ")

    job.delete()
    expect(page.get_by_text(f"There is no run named {name}.")).to_be_visible()


def test_two_runs_are_compared_and_zoomed(page, trainer):
    for run, rate in (("slow", 1e-4), ("quick", 1e-2)):
        trainer(settings={"learn.lr": rate, "eval.every": 250, "steps": 2000}, run=run).train()
        page.get_by_label(f"Choose {run}").check()
    page.get_by_role("button", name="Compare 2").click()
    differing = page.locator("#differences tbody tr")
    expect(differing).to_have_text(["learn.lr0.00010.01"])

    area = chart(page, "Greedy return")
    tip = values_at(page, area, 0.99)
    expect(tip).to_contain_text(re.compile("slow policy.*quick policy"))
    assert step_shown(tip) > 1800
    box = area.bounding_box()
    at = [{"x": box["width"] * share, "y": 20} for share in (0.2, 0.5)]
    area.drag_to(area, source_position=at[0], target_position=at[1], steps=3)
    assert 800 < step_shown(values_at(page, chart(page, "Value of a start"), 0.99)) < 1300
    page.get_by_role("button", name="Reset zoom").click()
    assert step_shown(values_at(page, chart(page, "Greedy return"), 0.99)) > 1800

    page.get_by_role("button", name="seconds").click()
    expect(page.get_by_role("button", name="seconds")).to_have_attribute("aria-pressed", "true")
    expect(values_at(page, chart(page, "Greedy return"), 0.5)).to_contain_text("seconds")
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_a_sweep_ranks_its_trials_against_each_setting(page, trainer, name):
    over = {"env.kwargs.pay": [1, 2], "env.kwargs.fault": [MARKUP]}
    trainer(Dial, {"steps": 300, "eval.env_kwargs.pay": 1}).sweep(over).result()
    expect(page.get_by_role("button", name="sweep of 3")).to_be_visible()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#ranking tbody a")).to_have_text([f"{name}-0", f"{name}-1"])
    expect(page.locator("#ranking")).to_contain_text(f"{name}-0 wins")
    expect(page.locator("#ranking tbody")).to_contain_text(MARKUP)
    values_at(page, chart(page, "Return against env.kwargs.pay"), 0.25)
    expect(page.locator("#ranking figcaption").first).to_contain_text(f"{name}-0: 1")


def test_a_run_is_stopped_after_redis_has_restarted(page, trainer, name, shared_redis):
    job = trainer(settings={"steps": 10**9}).train_async()
    page.get_by_role("link", name=name).click()
    expect(page.locator("#title .badge")).to_have_text("running")
    shared_redis.kill()
    expect(page.get_by_role("alert")).to_contain_text("Redis does not answer")
    shared_redis.start()
    expect(page.get_by_role("status")).to_have_text("Live")

    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Stop").click()
    assert job.result(60)[0].state == "stopped"
    expect(page.locator("#title .badge")).to_have_text("stopped")


def test_groups_and_series_fold_and_runs_sort_by_their_best_return(page, trainer, new_run):
    trainer(settings={"steps": 300}, runs=2, run="seeds").train()
    for day, best in (("mon", 9000), ("tue", -1)):
        run = new_run(name=f"nightly-{day}").revised(series="nightly")
        page_url = (
            "http://127.0.0.1:4200/runs/flow-run/1" if day == "mon" else "javascript:alert(1)"
        )
        reports.publish(run, Event(run=run.name, state="finished", best_return=best, page=page_url))
    names = page.locator(".runs tbody a")
    expect(names).to_have_text(["nightly", "seeds"])
    page.get_by_role("button", name="series of 2").click()
    page.get_by_role("button", name="Best").click()
    expect(names).to_have_text(["seeds", "nightly", "nightly-mon", "nightly-tue"])
    page.get_by_label("Filter").fill("seeds-1")
    expect(names).to_have_text(["seeds-1"])

    page.goto(f"{page.url}#runs=seeds")
    expect(page.locator("#members tbody tr")).to_have_count(2)
    for day, links in (("mon", 1), ("tue", 0)):
        page.goto(f"{page.url.partition('#')[0]}#runs=nightly-{day}")
        expect(
            page.get_by_text("Nothing has been measured yet").or_(page.locator("figure").first)
        ).to_be_visible()
        expect(page.get_by_role("link", name="Open in Prefect")).to_have_count(links)


def test_users_text_stays_text_and_passwords_stay_hidden(page, trainer, name):
    kwargs = {"message": f"{MARKUP} redis://me:hush@host", "after": 100}
    with pytest.raises(RunFailedError):
        trainer(Breaking, {"env.kwargs": kwargs, "metrics.custom": [marked]}).train()
    page.get_by_role("link", name=name).click()
    for place in ("#findings", "#logs", "#settings", "#charts"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("main script, main img").count() == 0
    assert page.title() != "ran" and "hush" not in page.content()


def test_only_its_own_page_with_the_token_is_answered(address, new_run):
    run, parts = new_run(), urlsplit(address)
    root, stop = f"http://{parts.netloc}", f"{address}stop/{run.name}"
    with httpx.Client(trust_env=False) as client:
        assert "default-src 'self'" in client.get(address).headers["content-security-policy"]
        refused = [
            client.get(f"{root}/"),
            client.get(f"{root}/{'x' * 32}/app.js"),
            client.post(f"{root}/stop/{run.name}"),
            client.get(address, headers={"host": "other.example"}),
            client.post(stop, headers={"origin": "http://other.example"}),
            client.post(stop, headers={"origin": "http://127.0.0.1:1"}),
        ]
        assert [reply.status_code for reply in refused] == [403] * len(refused)
        assert client.get(stop).is_error and client.post(f"{stop}?id=earlier").status_code == 404
    assert parts.hostname == "127.0.0.1" and not run.signals().halted
    live = f"ws://{parts.netloc}{parts.path}live"
    with connect(live, origin=root, proxy=None) as socket:
        assert '"hello"' in socket.recv()
    for url, origin in ((live, "http://other.example"), (f"ws://{parts.netloc}/live", root)):
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin=origin, proxy=None)


def test_a_port_that_is_taken_is_named(address, commands, tmp_path):
    port = urlsplit(address).port
    assert f"Cannot listen on port {port}" in commands()("dashboard", "--port", port, status=2).err
    assert list(tmp_path.iterdir()) == []
