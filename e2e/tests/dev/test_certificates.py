"""Certificates and users' Secrets, with TLS and login on."""

import shutil
import ssl
import stat
import time

import pytest
from pymongo.errors import OperationFailure, ServerSelectionTimeoutError

from harness import manifests
from harness.certificates import authority, certificate, shown_certificate
from harness.clients import Addresses, mongo_client
from harness.processes import CommandError
from harness.waiting import wait_for
from harness.workload import Workload

KEYS = {"username", "password", "ca.crt", "kafka-bootstrap", "mongodb-uri", "client.properties"}
READER = manifests.user("reader", {"collection": "shop.*", "access": "Read"})


def can_read(addresses):
    with mongo_client(addresses.mongo_uri) as client:
        try:
            client.shop.customers.find_one()
        except OperationFailure as error:
            assert error.code == 18
            return False
    return True


@pytest.mark.manifest(manifests.quickstart(security={}))
def test_a_user_has_a_secret_whose_password_can_be_chosen_and_renewed_and_is_never_shown(own):
    own.apply(READER)
    secret, first = own.secret("reader"), Addresses.of(own.secret("reader"))
    assert {file.name for file in secret.iterdir()} == KEYS == {file.name for file in own.secret().iterdir()}
    assert stat.S_IMODE(secret.parent.stat().st_mode) == 0o700
    assert can_read(first)

    (secret / "password").write_text("ch@sen/by:me")
    wait_for("the old password to end", lambda: not can_read(first))
    chosen = Addresses.of(secret)
    assert chosen.security["sasl.password"] == "ch@sen/by:me"
    wait_for("the chosen password to work", lambda: can_read(chosen))

    own.delete(READER)
    assert not secret.exists()
    own.apply(READER)
    wait_for("the earlier user's password to end", lambda: not can_read(chosen))
    assert can_read(Addresses.of(secret))

    shown = own.log.read_text() + str(own.status())
    assert not [it for it in (first, chosen, own.addresses) if it.security["sasl.password"] in shown]
    assert "PRIVATE KEY" not in shown


@pytest.mark.slow
@pytest.mark.manifest(manifests.quickstart(security={"certificateLifetime": "10s"}))
def test_certificates_renew_under_load_and_after_they_have_expired(own):
    pids, trust = own.node_pids(), own.secret() / "ca.crt"
    with Workload(own.addresses) as workload:
        seen = {shown_certificate("127.0.0.1", own.mongo_port, trust)}
        wait_for(
            "two renewals", lambda: seen.add(shown_certificate("127.0.0.1", own.mongo_port, trust)) or len(seen) == 3
        )
        assert own.node_pids() == pids
        own.kill_node(0)
        workload.wait_for_progress()
        own.wait_until_balanced()
        assert workload.violations() == []
    own.stop()
    time.sleep(11)
    own.start()
    assert can_read(own.addresses)


@pytest.mark.slow
def test_security_is_turned_on_with_the_users_own_authority_and_certificate(own):
    with mongo_client(own.mongo_uri) as client:
        client.shop.customers.insert_one({"_id": 1})
    secrets = own.secret().parent
    authority(secrets / "peers")
    own.apply(manifests.storage_cluster(security={"authoritySecret": "peers", "certificateLifetime": "1m"}))
    with mongo_client(own.mongo_uri, serverSelectionTimeoutMS=500) as plain, pytest.raises(ServerSelectionTimeoutError):
        plain.admin.command("ping")
    assert can_read(own.addresses)
    wait_for(
        "the named authority to sign",
        lambda: shown_certificate("127.0.0.1", own.kafka_port, secrets / "peers/tls.crt"),
        ignore=(ssl.SSLCertVerificationError,),
    )

    both = manifests.storage_cluster(security={"authoritySecret": "peers", "certificateSecret": "mine"})
    with pytest.raises(CommandError, match="Secret mine: it does not exist"):
        own.apply(both)
    assert can_read(own.addresses)
    authority(own.folder / "public")
    for _ in range(2):
        issued = certificate(own.folder / "issued", own.folder / "public", "IP:127.0.0.1")
        shutil.copytree(own.folder / "issued", secrets / "mine", dirs_exist_ok=True)
        wait_for(
            "the named certificate",
            lambda issued=issued: shown_certificate("127.0.0.1", own.kafka_port, own.secret() / "ca.crt") == issued,
            ignore=(ssl.SSLCertVerificationError,),
        )
    with mongo_client(own.addresses.mongo_uri) as client:
        assert list(client.shop.customers.find()) == [{"_id": 1}]
