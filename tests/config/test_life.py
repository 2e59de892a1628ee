"""Every setting declares its life, and a resolved run leaves none open."""

from typing import Annotated, get_args

import pytest

from replayflow.pipeline.config import LIVES, Config, Life, ResolvedConfig, changed, settings_with
from replayflow.pipeline.config.layering import combine, settings_of
from replayflow.pipeline.config.settings import Section
from replayflow.pipeline.prepare.plan import plan


def undeclared(model):
    return [key for key, field in settings_of(model) if not Life.of(field) & ~Life.OPEN_IF_NULL]


def test_every_setting_declares_its_life():
    assert undeclared(Config) == [], "Add a member of Life to the annotation of each."


def test_a_setting_that_declares_no_life_is_found():
    class Careless(Section):
        declared: Annotated[int, Life.FREE] = 1
        silent: int = 1
        nearly: Annotated[int | None, Life.OPEN_IF_NULL] = None

    assert undeclared(Careless) == ["silent", "nearly"]


def test_no_free_setting_is_also_fixed_or_inherited():
    assert {LIVES[key] & ~Life.OPEN_IF_NULL for key in settings_with(Life.FREE)} == {Life.FREE}


def test_null_and_silence_leave_a_setting_open_alike():
    nulls = dict.fromkeys(settings_with(Life.OPEN_IF_NULL))
    assert not any(map(Config.load(set=nulls).gives, nulls))
    assert Config.load(set={"eval.budget": None}).gives("eval.budget")


def test_null_leaves_a_setting_outside_any_section_open_too():
    class Plain(Section):
        width: Annotated[int | None, Life.FREE | Life.OPEN_IF_NULL] = None

    assert not combine(Plain, [("", {"width": 3}), ("", {"width": None})]).model_fields_set


def test_a_resolved_run_has_a_value_for_what_null_leaves_open():
    fields = dict(settings_of(ResolvedConfig))
    nullable = [
        key
        for key in settings_with(Life.OPEN_IF_NULL)
        if type(None) in get_args(fields[key].annotation)
    ]
    assert nullable == ["replay.sequence", "replay.burn_in"]  # Only sequences have these.
    with pytest.raises(ValueError, match=r"agent\.kind cannot be unset in a run that exists"):
        changed(plan(Config.load(env="CartPole-v1")).config, ["agent.kind=null"])
