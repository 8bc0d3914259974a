import base64
import json
import os
import subprocess

import nkeys
import pytest

from router import config
from router.errors import ConfigError
from tests.support.nats import PASSWORD
from tests.support.payloads import comment
from tests.support.tools import tool
from tests.support.waiting import until

BARE = "listen: $NATS_LISTEN\njetstream { store_dir: $NATS_STORE }"


def diagnosis(seat):
    output = seat.run("doctor", status=None).stdout
    assert PASSWORD not in output
    return output


def joins(seat):
    return f"as {seat.folder.name}; seats online" in diagnosis(seat)


def test_a_wrong_password_is_named_and_loses_nothing(team):
    """Given a wrong password, when a webhook comes, then doctor names the cause, and it is relayed once mended."""
    team.one_node()
    seat = team.receiver("front")
    (seat.home / "nats-secret").write_text("wrong\n")
    assert "Authorization Violation" in diagnosis(seat)
    assert "check the user and the secret" in seat.run("seats", "list", status=1).stderr
    (key,) = seat.serve().post(comment("kept"))["events"]
    assert "events wait here for NATS" in diagnosis(seat)
    (seat.home / "nats-secret").write_text(f"\ufeff{PASSWORD} \r\n")
    until(lambda: f"relayed {key}" in seat.log)
    assert PASSWORD not in seat.log


def test_a_token_from_the_environment(team):
    """Given a server that wants a token, when its variable is set, then the seat joins, and hides it from agents."""
    seat = team.one_node("authorization { token: $NATS_PASSWORD }", BARE).receiver("front", secret_env="NATS_TOKEN")
    del seat.config["cluster"]["user"], seat.config["cluster"]["secret_file"]
    seat.configure()
    assert "Authorization Violation" in diagnosis(seat)
    seat.env["NATS_TOKEN"] = PASSWORD
    assert joins(seat)
    assert "NATS_TOKEN" in config.load(seat.home / "config.toml").secret_variables()


def test_tls_in_both_directions(team, tmp_path):
    """Given a server that verifies clients, when the seat has its authority and a certificate, then it joins."""
    for name in ("server", "client"):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([tool("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *files, *subject], check=True)
    files = f'cert_file: "{tmp_path}/server.pem", key_file: "{tmp_path}/server.key", ca_file: "{tmp_path}/client.pem"'
    seat = team.one_node(f"tls {{ {files}, verify: true }}").receiver("front")
    assert "certificate verify failed" in diagnosis(seat)
    seat.configure(cluster={"ca_file": str(tmp_path / "server.pem")})
    assert "NATS is away" in diagnosis(seat)
    seat.configure(cluster={"cert_file": str(tmp_path / "client.pem"), "key_file": str(tmp_path / "client.key")})
    assert joins(seat)


def test_tls_that_was_asked_for_is_not_given_up(team):
    """Given a server without TLS, when the URL says tls://, then the seat does not join."""
    seat = team.one_node().receiver("front", url=team.nodes[0].url.replace("nats:", "tls:"))
    assert "NATS is away" in diagnosis(seat)


def key_pair(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def jwt(issuer, subject, **claims):
    def encoded(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": claims | {"version": 2}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def test_a_credentials_file_as_windows_saves_it(team):
    """Given a server of accounts, when the .creds file has CRLF and a byte-order mark, then the seat joins."""
    kinds = (nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER)
    operator, system, account, user = map(key_pair, kinds)
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    trust = f"operator: {jwt(operator, operator, type='operator')}\nsystem_account: {system.public_key.decode()}"
    team.one_node(f"{trust}\nresolver: MEMORY\nresolver_preload: {json.dumps(accounts)}", BARE)
    seat = team.receiver("front", creds_file="user.creds")
    assert "user.creds" in diagnosis(seat)
    (seat.home / "user.creds").write_text("nonsense")
    assert "is not a NATS credentials file" in diagnosis(seat)
    blocks = {"NATS USER JWT": jwt(account, user, type="user", **free), "USER NKEY SEED": user.seed.decode()}
    text = "".join(f"-----BEGIN {name}-----\n{value}\n------END {name}------\n\n" for name, value in blocks.items())
    (seat.home / "user.creds").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert joins(seat)


def test_two_machines_with_one_name(team):
    """Given a seat that is online, when another takes its name, then doctor says so on the second."""
    first, second = team.one_node().receiver("first"), team.receiver("second", seat="First")
    team.serve(first)
    until(lambda: "another machine is online as first" in diagnosis(second))
    assert "another machine" not in diagnosis(first)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('url = "nats://a"', "cluster.seat is missing"),
        ('url = "nats://a"\nseat = "a.b"', "cluster.seat must be"),
        ('url = "nats://u:p@a"\nseat = "a"', "no user name or password"),
        ('url = "nats://a:99999"\nseat = "a"', "cluster.url must be"),
        ('url = []\nseat = "a"', "cluster.url must be"),
    ],
)
def test_a_mistake_in_the_config(tmp_path, table, complaint):
    (tmp_path / "config.toml").write_text(f"[cluster]\n{table}")
    with pytest.raises(ConfigError, match=complaint):
        config.load(tmp_path / "config.toml")
