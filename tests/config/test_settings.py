"""Settings are read from files, words and Python as people write them, and mistakes are named."""

import json
import tomllib
from unittest.mock import Mock

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from replayflow import Config
from replayflow.pipeline.config import Schedule, changed
from replayflow.pipeline.config.reading import read_file

CLEAN = Config.load(
    env="CartPole-v1",
    steps=1_000_000,
    set={"learn.lr": 0.001, "replay.capacity": 100_000, "env.normalize_obs": True},
)
TEXTS = {
    "toml": 'Steps = 1e6\n[ENV]\nid = "CartPole-v1"\nnormalize_obs = True\n'
    "[learn]\nLR = 1e-3\n[replay]\ncapacity = 100_000\n",
    "yaml": "steps: 1e6\nenv:\n  ID: CartPole-v1\n  normalize-obs: True\n"
    "learn:\n  lr: 1e-3\nreplay.capacity: 100_000\neval:\n",
    "json": '{"steps": 1e6, "env": {"id": "CartPole-v1", "normalize_obs": True},\n'
    '"Learn": {"lr": "1e-3"}, "replay": {"capacity": 100_000}}\n',
}


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, suffix, encoding, newline):
    file = tmp_path / f"settings.{suffix.upper()}"
    file.write_bytes(TEXTS[suffix].replace("\n", newline).encode(encoding))
    assert Config.load(file) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_and_empty_files_read_right_in_each_encoding(tmp_path, encoding):
    file = tmp_path / "a.toml"
    for text, kwargs in (('env.kwargs.site = "Zoë €5"', {"site": "Zoë €5"}), ("", {})):
        file.write_bytes(text.encode(encoding))
        assert Config.load(file).env.kwargs == kwargs


@pytest.mark.parametrize("data", [b'env.id = "\x81\x8d"', "seed = 1".encode("utf-16-le")])
def test_an_unknown_encoding_is_not_guessed(tmp_path, data):
    (tmp_path / "a.toml").write_bytes(data)
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        Config.load(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.json", '{"env.kwargs": {"True": {"FALSE": [[True], "\\" True 1_0", {"True": 1_0}]}}}'),
        (
            "a.toml",
            '# "\n[env.kwargs.True]\nFALSE = [ # ]\n[True]\n, """" True 1_0""", {True = 1_0}]',
        ),
    ],
)
def test_loose_spellings_are_taken_in_values_and_kept_in_keys_and_text(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    kwargs = Config.load(tmp_path / file).env.kwargs
    assert kwargs == {"True": {"FALSE": [[True], '" True 1_0', {"True": 10}]}}


@pytest.mark.parametrize(("suffix", "parser"), [("json", json), ("toml", tomllib)])
def test_a_file_is_parsed_once_however_many_loose_spellings(tmp_path, monkeypatch, suffix, parser):
    values, file = ", ".join(["100_000, True"] * 500), tmp_path / f"a.{suffix}"
    file.write_text({"json": '{"x": [%s]}', "toml": "x = [%s]"}[suffix] % values)
    monkeypatch.setattr(parser, "loads", loads := Mock(wraps=parser.loads))
    assert read_file(file) == {"x": [100_000, True] * 500}
    assert loads.call_count == 1


def test_the_file_then_set_then_keywords(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text("seed = 1\nsteps = 1\n[agent]\ngamma = 0.5\nkwargs = {A = 1, b = 1}")
    config = Config.load(file, set=["seed=2", "steps=2", "agent.kwargs.b=2"], steps=3)
    assert (config.agent.gamma, config.seed, config.steps) == (0.5, 2, 3)
    assert config.agent.kwargs == {"A": 1, "b": 2}


@pytest.mark.parametrize(
    ("word", "read", "value"),
    [
        ("max_time=1h30m", lambda c: c.max_time, 5400),
        ("learn.lr=1.000", lambda c: c.learn.lr, 1),
        ("env.kwargs.g=1.000", lambda c: c.env.kwargs, {"g": 1}),
        ("agent.hidden=64,128", lambda c: c.agent.hidden, (64, 128)),
        ("agent.hidden=64,32", lambda c: c.agent.hidden, (64, 32)),
        ("agent.hidden=[64, 32]", lambda c: c.agent.hidden, (64, 32)),
        ("replay.priority=False", lambda c: c.replay.priority, False),
        ("replay.priority=off", lambda c: c.replay.priority, False),
        ("learn.samples_per_insert=off", lambda c: c.learn.samples_per_insert, "off"),
        ("collect.initial_priority=MAX", lambda c: c.collect.initial_priority, "max"),
        ("collect.exploration=[0.4]", lambda c: c.collect.exploration, (0.4,)),
        ("env.kwargs.Day=2026-01-01", lambda c: c.env.kwargs, {"Day": "2026-01-01"}),
        (
            "collect.exploration={start: 1, end: 0.1, steps: 1e4}",
            lambda c: c.collect.exploration,
            Schedule(start=1, end=0.1, steps=10_000),
        ),
    ],
)
def test_set_reads_values_as_people_type_them(word, read, value):
    assert read(Config.load(set=[word])) == value


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("replay.alpah=1", "Did you mean 'replay.alpha'"),
        ("gamma=1", "Did you mean 'agent.gamma'"),
        ("replay.alpha=2", "replay.alpha: should be less than or equal to 1; got 2"),
        ("learn.lr=nan", "learn.lr: should be a finite number"),
        ("steps=1.5", "steps: should be a valid integer"),
        ("steps=true", "not true or false"),
        ("steps=100,000", "comma is ambiguous"),
        ("max_time=soon", "such as 90s"),
        ("learn=3", "section of settings"),
        ("learn.lr", "KEY=VALUE"),
        ("learn.batch_size=1e9", "131072"),
        ("collect.collectors=5000", "1024"),
        ("collect.exploration=[0.4, 0.1]", "lists 2 values, but collect.collectors is 1"),
        ("learn.start_rows=200000", r"\(200,000\) is above replay.capacity \(100,000\)"),
    ],
)
def test_a_bad_setting_is_named(word, message):
    with pytest.raises(ValueError, match=message):
        Config.load(set=[word])


ALIASES = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.toml", "seed = 1\nSEED = 2", "seed is given twice"),
        ("a.yaml", "learn: {lr: 1}\nlearn.lr: 2", "learn.lr is given twice"),
        ("a.yaml", "seed: 1\nseed: 2", "duplicate key"),
        ("a.json", '{"seed": 1, "seed": 2}', "given twice"),
        ("a.yaml", "learn:\n  lr: 0,001", "learn.lr: a comma is ambiguous"),
        ("a.yaml", "max_time: 1:30", "max_time"),
        ("a.toml", "seed = ", "line 1|end of document"),
        ("a.toml", "seed =\xa01", "no-break spaces"),
        ("a.toml", "steps = 100.000", "steps: a point before three zeros"),
        ("a.yaml", "steps: 100.000", "steps: a point before three zeros"),
        ("a.json", '{"steps": 100.000}', "steps: a point before three zeros"),
        ("a.yaml", "agent.hidden: 1,024", "agent.hidden: a comma is ambiguous"),
        ("a.json", "[1]", "got a list"),
        ("a.ini", "", "ends in .toml"),
        ("a.json", "[" * 100_000, "nested past the limit"),
        ("a.toml", "#" * 2_000_000, "over the limit"),
        ("a.yaml", ALIASES, "over the limit"),
        ("a.yaml", "seed: !!python/object/apply:os.getpid []", "constructor"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_oversized_file_is_refused_by_name(tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(ValueError, match=message) as raised:
        Config.load(tmp_path / file)
    assert file in str(raised.value)


@given(
    lr=st.floats(1e-9, 10),
    steps=st.integers(1, 10**14),
    kwargs=st.dictionaries(st.text(min_size=1), st.integers(-9, 9) | st.text(), max_size=3),
)
def test_settings_survive_being_written_and_read(tmp_path_factory, lr, steps, kwargs):
    config = Config.load(steps=steps, set={"learn.lr": lr, "env.kwargs": kwargs})
    tree, folder = config.model_dump(mode="json", exclude_none=True), tmp_path_factory.getbasetemp()
    for file, text in (("round.toml", tomli_w.dumps(tree)), ("round.json", json.dumps(tree))):
        (folder / file).write_text(text, encoding="utf-8")
        assert Config.load(folder / file) == config
    assert changed(config, {}) == config
