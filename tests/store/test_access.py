"""TLS, ACL users, and passwords that show nowhere."""

import shutil
import subprocess

import httpx
import pytest

from replayflow.pipeline.errors import InputError, StoreError
from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.passwords import redact
from tests.support.commands import QUICK_FLAGS, read_until
from tests.support.probes import FAULTY
from tests.support.servers import free_port

PASSWORD = "tr0ub4dor"

# What the docs tell an administrator to grant.
GRANTS = ("~replayflow:*", "&replayflow:*", "+@all", "-@dangerous", "+info")


def url_of_user(server, *grants):
    server.client.execute_command("ACL SETUSER", "trainer", "on", f">{PASSWORD}", *grants)
    return f"redis://trainer:{PASSWORD}@127.0.0.1:{server.port}"


def test_an_acl_user_with_the_documented_grants_trains_and_deletes(
    trainer, own_redis, name, tmp_path
):
    server = own_redis()
    url = url_of_user(server, *GRANTS)
    assert trainer(url=url).train()[0].state == "finished"
    with Workspace(url, tmp_path) as workspace:
        assert inspect(Table.open(workspace.store, name))["bytes"] > 0
        delete(workspace, name)
    assert server.client.keys() == []


def test_an_acl_user_without_the_channels_is_told_what_to_grant(trainer, own_redis):
    server = own_redis()
    url = url_of_user(server, "resetchannels", "~replayflow:*", "+@all")
    with pytest.raises(StoreError, match=r"keys and channels replayflow:\*") as raised:
        trainer(url=url).train()
    assert PASSWORD not in str(raised.value)
    assert server.client.keys() == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="Making a certificate needs openssl.")
def test_rediss_trains_and_checks_the_certificate(trainer, own_redis, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ("-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    own_redis(
        *("--tls-port", port, "--tls-auth-clients", "no", "--requirepass", PASSWORD),
        *("--tls-cert-file", certificate, "--tls-key-file", key),
    )
    url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
    with pytest.raises(InputError, match="certificate verify failed"):
        Store(url)
    assert trainer(url=f"{url}?ssl_ca_certs={certificate}").train()[0].state == "finished"


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{password}@{address}",
        "redis://nobody:{password}@{address}",
        "redis://{password}@{address}",
        "redis://{address}?password={password}",
        "redis://:{password}@127.0.0.1:port",
        ":{password}@{address}",
    ],
)
def test_a_refused_url_is_shown_without_its_password(own_redis, url):
    server = own_redis("--requirepass", "another")
    with pytest.raises(InputError) as raised:
        Store(url.format(password=PASSWORD, address=f"127.0.0.1:{server.port}"))
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("password", ["a@b", "a/b", "a#b", "a%40b", "a:b"])
def test_a_password_with_reserved_characters_is_starred_out_whole(password):
    assert redact(f"at redis://me:{password}@host:1/0 now") == "at redis://me:***@host:1/0 now"


def test_a_password_shows_in_no_output_log_report_process_list_or_prefect_record(
    commands, prefect_environment, own_redis, name, tmp_path
):
    server, cli = own_redis(), commands(**prefect_environment)
    url = url_of_user(server, *GRANTS)
    # The simulator prints a URL too, and raises with it.
    (tmp_path / "run.toml").write_text(f'[env.kwargs]\nfault = "raise"\nmessage = "lost {url}"')
    flags = ("--config", "run.toml", "--set", "recovery.max_restarts=1", *QUICK_FLAGS)
    process = cli.start("train", FAULTY, "--run", name, "--redis", url, "--json", *flags)
    read_until(process, lambda event: event["page"])
    shown = {"processes": str([each.cmdline() for each in cli.processes()])}
    shown["train"] = "".join(process.communicate())
    shown["logs"] = cli("logs", name, f"--redis={url}").out
    cli("report", name, "--redis", url)
    shown["report"] = (tmp_path / "report.html").read_text()
    shown["owner"] = (tmp_path / ".replayflow" / "runs" / name / "owner.log").read_text()
    shown["events"] = str(server.client.xrange(f"replayflow:{{{name}}}:history"))
    api, login = (prefect_environment[f"PREFECT_API_{key}"] for key in ("URL", "AUTH_STRING"))
    with httpx.Client(auth=tuple(login.split(":")), timeout=60, trust_env=False) as client:
        for kind, sort in (("flow_runs", "START_TIME_DESC"), ("logs", "TIMESTAMP_DESC")):
            shown[f"Prefect's {kind}"] = client.post(
                f"{api}/{kind}/filter", json={"sort": sort}
            ).text
    for place, text in shown.items():
        assert PASSWORD not in text, place
        assert "trainer:***@" in text, place


@pytest.mark.parametrize("scheme", ["postgres", "mqtt", "WSS", "jdbc:mysql", "mongodb+srv"])
def test_a_password_is_starred_out_whatever_the_scheme(scheme):
    assert redact(f"at {scheme}://me:a@b/c@host:1 now") == f"at {scheme}://me:***@host:1 now"
    assert redact(f"{scheme}://me:two words@host") == f"{scheme}://me:***@host"
    harmless = f"at {scheme}://host:1/path" * 3 + f"{scheme}://host:" * 100_000
    assert redact(harmless) == harmless
