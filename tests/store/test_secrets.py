"""What counts as a secret, and what stays readable."""

import json

import pytest

from replayflow.pipeline.store import passwords
from replayflow.pipeline.store.passwords import redact, redact_within, remember_secrets

HUSH = "hush4Xq9hush4Xq9hush4Xq9"
NAMES = [
    *("token", "api_key", "apiKey", "APIKEY", "X-Api-Key", "password", "PGPASSWORD", "db_pass"),
    *("client_secret", "aws_secret_access_key", "Authorization", "hf_token", "password2", "key"),
    *("license_key", "pwd", "credentials", "Cookie", "env.kwargs.auth.code", "webhook_url"),
]
TEXTS = [
    f"https://me:{HUSH}@host/path",
    f"https://{HUSH}@host/repo.git",
    f"https://host/sim?size=3&access_token={HUSH}&lanes=2",
    f"https://host/blob?sv=1&sig={HUSH}",
    f"Server=db;Uid=me;Pwd={HUSH};Database=sim",
    f"Server=db;Pwd={{a;{HUSH}}}",
    f"host=db user=me password='two {HUSH}'",
    f"me:{HUSH}@tcp(db:3306)/sim",
    f"sim --token {HUSH} --fast",
    f"Authorization: Basic {HUSH}",
    f"Bearer {HUSH}",
    f"ghp_{HUSH}",
    f"sk-proj-{HUSH}",
    f"eyJ{HUSH}.{HUSH}.{HUSH}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{HUSH}\n-----END RSA PRIVATE KEY-----",
    json.dumps({"db": {"password": HUSH}}),
    f"was raised with kwargs ({{'size': 3, 'auth': ('me', '{HUSH}')}})",
    f"env.wrappers: got [{{'kwargs': {{'token': '{HUSH}...",
]
INNOCENT = {
    "max_tokens": 5,
    "tokens": ["x", "o"],
    "pad_token": 0,
    "eos_token": "</s>",
    "key": "left",
    "aux_keys": ["token", "pos"],
    "tokenizer": "gpt2",
    "token_file": "/run/t",
    "author": "me",
    "use_auth": False,
    "password": None,
    "secret_doors": 3,
    "cost_per_token": 0.1,
    "sort_key": "price",
    "passengers": 4,
    "low_pass": "on",
    "sigma": 2,
    "monkey": "bobo",
    "url": "postgres://me@db:5432/sim?key=left",
    "entry": "memory:Sim@7f",
    "keys": 2,
}


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(passwords, "_known", frozenset())


@pytest.mark.parametrize("name", NAMES)
def test_a_name_marks_a_secret_at_any_depth(name):
    tree = {"wrappers": [{"kwargs": {name: HUSH, "size": 3}}]}
    assert redact_within(tree) == {"wrappers": [{"kwargs": {name: "***", "size": 3}}]}


@pytest.mark.parametrize("text", TEXTS)
def test_a_form_marks_a_secret_under_any_name_and_in_any_text(text):
    for shown in (redact_within({"server": text})["server"], redact(f"Cannot use {text} here")):
        assert "hush" not in shown and "***" in shown
        assert redact(shown) == shown


@pytest.mark.parametrize(
    "tree",
    [
        {"password": 918273},
        {"auth": ["me", "918273"]},
        {"headers": [["X-Token", "918273"]]},
        {"command": ["sim", "--password", "918273"]},
        {"variables": [{"name": "API_KEY", "value": "918273"}]},
    ],
)
def test_numbers_and_lists_can_hold_secrets(tree):
    assert "918273" not in str(redact_within(tree))


def test_innocent_settings_and_text_stay_readable():
    assert redact_within(INNOCENT) == INNOCENT
    for text in (str(INNOCENT), "invalid token: expected a number", "token = read(key=left)"):
        assert redact(text) == text
    assert redact(f"a?n=3&token={HUSH}&lanes=2") == "a?n=3&token=***&lanes=2"


def test_a_secret_setting_is_starred_out_wherever_it_is_quoted():
    text = "Neither opensesame nor p@ss-word nor abc123xyz opens the left door."
    assert redact(text) == text
    headers = {"Authorization": "Bearer abc123xyz"}
    remember_secrets(
        {"token": "opensesame", "db": "pg://me:p%40ss-word@db", "secret": "left", "h": headers}
    )
    assert redact(text) == "Neither *** nor *** nor *** opens the left door."
