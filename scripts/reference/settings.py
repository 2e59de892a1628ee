"""Describes every setting from its declaration, and shows the values that sample runs get."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic.fields import FieldInfo

from replayflow.pipeline.agents.kinds import BUILT_IN
from replayflow.pipeline.config import LIVES, Config, Life, Schedule
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.prepare.defaults import TABLE
from replayflow.pipeline.prepare.inheritance import CONDITIONS
from scripts.reference.docstrings import attribute_docs
from scripts.reference.markdown import blocks, table
from scripts.reference.samples import AGENTS, PRESETS, VARIANTS, Sample

Values = Mapping[str, Any]

FIELDS = dict(settings_of(Config))
FROM_WORDS = {
    Life.WEIGHTS: "weights",
    Life.ROWS: "rows",
    Life.INHERITED: "inherited",
    Life.TUNED: "tuned",
}

AGENTS_TEXT = """\
## What each agent gets

These are the values that a new run is stored with. They are for a sample environment that
observes a Box of 4 numbers, with the action `Discrete(2)` for DQN and a Box of 1 number for TD3
and SAC. Nothing is given but the preset, and `agent.kind` for TD3. For your own environment,
run `replayflow config ENV --explain`.

A setting that is not listed has its default from the tables above, and a dash marks an argument
that the agent does not take. "0.002 → 2e-05" is a schedule that lasts the whole run.
`learn.threads` is left out, since it depends on the machine, and `replay.capacity` shrinks if
Redis lacks the memory for it."""

VARIANTS_TEXT = """\
### Other kinds of run

Each row below changes one thing in the agent's sample, and lists every value that then differs
from the table above. The changes hold under both presets, except where the last column gives
another value. [Presets](presets.md) has the rules behind them."""


def reference() -> str:
    """Returns a table for each section of the settings, and then the values of the samples."""
    plain = {agent: _under_presets(sample) for agent, sample in AGENTS.items()}
    variants = {
        agent: {label: _under_presets(sample) for label, sample in samples.items()}
        for agent, samples in VARIANTS.items()
    }
    pairs = [*plain.values(), *(pair for each in variants.values() for pair in each.values())]
    varying = set(_departures([values for pair in pairs for values in pair]))
    varying |= {key for rule in TABLE if not callable(rule.values) for key in rule.values}
    varying |= {"learn.threads", "eval.max_episode_steps", "agent.kwargs"}  # No sample shows these.
    sections = dict.fromkeys(key.rpartition(".")[0] for key in FIELDS)
    return blocks(
        *(_section(name, varying) for name in sections),
        AGENTS_TEXT,
        _agents_table(plain),
        VARIANTS_TEXT,
        *(_variants_table(agent, plain[agent], each) for agent, each in variants.items()),
    )


def _section(name: str, varying: set[str]) -> str:
    rows = [
        (f"`{key}`", _default(field, key in varying), _meaning(key), *_life_cells(LIVES[key]))
        for key, field in FIELDS.items()
        if key.rpartition(".")[0] == name
    ]
    return blocks(
        f"### {name or 'Top level'}",
        str(Config.model_fields[name].annotation.__doc__) if name else "",
        table(("Setting", "Default", "Meaning", "`resume`", "`--from`"), rows),
        _arguments() if name == "agent" else "",
    )


def _arguments() -> str:
    """Returns the table of the built-in agents' `agent.kwargs`."""
    agents_of: dict[tuple[str, str, Life], list[str]] = {}
    for agent, kind in BUILT_IN.items():
        meanings = attribute_docs(kind.arguments)
        for name, field in kind.arguments.model_fields.items():
            life = Life.of(field) or Life.TUNED
            agents_of.setdefault((name, meanings[name], life), []).append(agent.upper())
    rows = [
        (f"`{name}`", ", ".join(agents), meaning, *_life_cells(life))
        for (name, meaning, life), agents in agents_of.items()
    ]
    return blocks(
        "### agent.kwargs",
        "The built-in agents take these arguments, as in `--set agent.kwargs.dueling=false`.\n"
        "Their values are under [What each agent gets](#what-each-agent-gets).",
        table(("Argument", "Agents", "Meaning", "`resume`", "`--from`"), rows),
    )


def _default(field: FieldInfo, varies: bool) -> str:
    written = "unset" if field.default is None else f"`{_written(field.default)}`"
    return f"{written} †" if varies else written


def _meaning(key: str) -> str:
    condition = f" It is inherited only if {CONDITIONS[key].words}." if key in CONDITIONS else ""
    return f"{FIELDS[key].description}{condition}"


def _life_cells(life: Life) -> tuple[str, str]:
    """Returns the two cells that say what `resume` and `--from` do with a setting."""
    on_resume = "fixed" if life.why_fixed else "task" if Life.TASK in life else ""
    return on_resume, next((word for one, word in FROM_WORDS.items() if one in life), "")


def _under_presets(sample: Sample) -> list[Values]:
    return [sample.values(preset) for preset in PRESETS]


def _departures(runs: Sequence[Values]) -> list[str]:
    """Returns the settings whose value in any of `runs` is not their declared default."""
    return [
        key
        for key, field in FIELDS.items()
        if any(values.get(key, field.default) != field.default for values in runs)
    ]


def _agents_table(plain: Mapping[str, list[Values]]) -> str:
    runs = [values for pair in plain.values() for values in pair]
    arguments = dict.fromkeys(key for values in runs for key in values if key not in FIELDS)
    keys = [*(key for key in _departures(runs) if key != "agent.kind"), *arguments]
    header = [f"{agent.upper()} `{preset}`" for agent in plain for preset in PRESETS]
    rows = [
        (f"`{key}`", *(_shown(values[key]) if key in values else "-" for values in runs))
        for key in keys
    ]
    return table(("Setting", *header), rows)


def _variants_table(agent: str, plain: list[Values], variants: Mapping[str, list[Values]]) -> str:
    def listed(values: Values, keys: Sequence[str]) -> str:
        return "<br>".join(f"`{k}` {_shown(values[k])}" for k in keys)

    rows = []
    for label, (fast, thrifty) in variants.items():
        first = [key for key in fast if fast[key] != plain[0][key]]
        implied = {**plain[1], **{key: fast[key] for key in first}}
        second = [key for key in thrifty if thrifty[key] != implied[key]]
        rows.append((label, listed(fast, first), listed(thrifty, second)))
    return table((f"{agent.upper()} with", "Changes", "But under `thrifty`"), rows)


def _written(value: Any) -> str:
    """Returns a value as it can be given to `--set`."""
    if isinstance(value, Schedule):
        return "{" + ", ".join(f"{key} = {_written(one)}" for key, one in value) + "}"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:_}" if isinstance(value, int) and value >= 10_000 else f"{value:g}"
    return json.dumps(value)


def _shown(value: Any) -> str:
    """Returns a value in the short form of the samples' tables."""
    if isinstance(value, Schedule) and value.steps == "run":
        return f"{value.start:g} → {value.end:g}"
    if type(value) is int:
        return f"{value:,}"
    return "unset" if value is None else _written(value)
