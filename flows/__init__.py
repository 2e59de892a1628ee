"""Prefect flows, and the Trainer that starts them. No other package imports Prefect."""

import os

from replayflow.pipeline.services.telemetry import NO_TELEMETRY

for _name, _value in NO_TELEMETRY.items():
    os.environ.setdefault(_name, _value)
