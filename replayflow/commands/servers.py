"""Commands that stay up and serve."""

import time
from contextlib import ExitStack, closing
from typing import Annotated

import typer
from typer import Option

from replayflow.commands.options import (
    Baseline,
    Collectors,
    Env,
    File,
    Fresh,
    Home,
    Json,
    MaxTime,
    MinGain,
    Preload,
    Publish,
    Redis,
    Seed,
    Set,
    Steps,
    Target,
    Text,
    Updates,
    config_of,
    open_output,
    open_workspace,
    place_flags,
    text,
)


def dashboard(
    context: typer.Context,
    port: Annotated[
        int,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to listen on. Default: the one that this home first had, if free.",
        ),
    ] = 0,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Serve a live page over the runs, to this machine alone."""
    from replayflow.pipeline.services.home import home_folder
    from replayflow.pipeline.views.dashboard.address import Address
    from replayflow.pipeline.views.dashboard.server import serve

    output, address = open_output(as_json), Address.of(home_folder(home))

    def announce(url: str) -> None:
        output.result({"url": url}, f"The dashboard is at {url}\nCtrl-C ends this command.")

    with address.listen(port) as socket, open_workspace(redis, home, create=True) as workspace:
        serve(workspace, address, socket, announce, place_flags(context))


def server(
    listen: Annotated[Text, text("--listen", "HOST:PORT", "Open Redis to other machines.")] = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Keep the home's Redis and Prefect up, and print their URLs."""
    from replayflow.flows.server import embedded_unless_configured, users_api_url
    from replayflow.pipeline.services.listener import Listener, parse_address
    from replayflow.pipeline.views.terminal import listings

    output, address = open_output(as_json), None if listen is None else parse_address(listen)
    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace(redis, home, create=True))
        listener = address and stack.enter_context(closing(Listener(workspace, *address)))
        prefect = stack.enter_context(embedded_unless_configured(workspace.home))
        if prefect:
            prefect.wait()
        # While it is open to other machines, the socket asks for the password too.
        urls = {
            "redis": workspace.store.url if listener else workspace.shown_url,
            "redis_listen": listener.url if listener else None,
        }
        urls |= prefect.addresses() if prefect else {"prefect_api": users_api_url()}
        output.result(urls, listings.addresses(urls))
        while True:
            time.sleep(1)
            if listener:
                listener.open()


def serve(
    context: typer.Context,
    env: Env = None,
    cron: Annotated[Text, text("--cron", "SPEC", "When to train, in UTC: '0 2 * * *'.")] = None,
    interval: Annotated[
        float | None,
        Option(min=1, metavar="SECONDS", help="The time between runs, in place of --cron."),
    ] = None,
    keep: Annotated[int | None, Option(min=1, metavar="N", help="Keep the newest N runs.")] = None,
    run: Annotated[
        Text, text("--run", "NAME", "Each run gets this name, followed by its date.")
    ] = None,
    file: File = None,
    changes: Set = None,
    seed: Seed = None,
    collectors: Collectors = None,
    steps: Steps = None,
    learner_steps: Updates = None,
    max_time: MaxTime = None,
    target_return: Target = None,
    from_run: Annotated[Text, text("--from", "RUN", "A run to start from, or 'previous'.")] = None,
    fresh_replay: Fresh = False,
    preload: Preload = None,
    baseline: Baseline = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Train on a schedule, as a Prefect deployment."""
    from replayflow.flows.schedules.serving import Scheduler

    output = open_output(False)
    Scheduler(config_of(context), run, keep, cron, interval).serve(redis, home, output.say)
