"""Makes three process work pools on the configured Prefect server, and deploys the flows to them.

Pools and deployments that exist keep their settings, so it is safe to run at every start. Only an
entry point from an earlier release is brought up to date. New deployments on a pool of containers
get REPLAYFLOW_REDIS_URL, as a Secret block, and an image.
"""

import argparse
import os
from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from replayflow.flows.pools import deployment_on
from replayflow.flows.reporting import reporting_flow
from replayflow.flows.roles import collector_flow, learner_flow
from replayflow.flows.training import training_flow

POOLS = {
    "training": [training_flow, reporting_flow],
    "learners": [learner_flow],
    "collectors": [collector_flow],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for pool in POOLS:
        parser.add_argument(f"--{pool}", default=pool, metavar="POOL", help="another name for it")
    names = vars(parser.parse_args())
    for pool, flows in POOLS.items():
        create_pool(names[pool])
        for flow in flows:
            deployment_on(names[pool], flow, os.environ.get("REPLAYFLOW_REDIS_URL"))
            print(f"{flow.name}/{names[pool]}")


def create_pool(name: str) -> None:
    """Makes a process pool, unless there is a pool of that name."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template)
        )


if __name__ == "__main__":
    main()
