"""Users, their Secrets, and certificates."""

import base64
import json
from functools import partial

import pytest

from harness import manifests
from harness.certificates import Greeting, authority
from harness.clients import Addresses
from harness.commands import Commands
from harness.kubernetes.installation import cluster
from harness.kubernetes.operations import edit, undisturbed_writes, wait_for_reason
from harness.remote import RemoteError
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = pytest.mark.timeout(900)
CHECKOUT = manifests.user(
    "checkout",
    {"topic": "ord*", "access": "Write"},
    {"group": "*", "access": "Read"},
    {"collection": "shop.*", "access": "Write"},
)


def containers(demo):
    return [it["status"]["containerStatuses"][0]["containerID"] for it in demo.get("pods")["items"]]


def test_a_user_works_from_its_secret_until_it_is_deleted(operator, quickstart):
    quickstart.apply(CHECKOUT)
    quickstart.kubectl("wait", "storageuser/checkout", "--for", "condition=Ready")
    addresses = Addresses.of(quickstart.secret("checkout"))
    assert addresses.bootstrap == ",".join(f"{quickstart.pod_host(node)}:9092" for node in range(3))
    with quickstart.client(partial(Workload, addresses)) as workload:
        workload.wait_for_progress()
        assert workload.violations() == []

    def is_refused():
        try:
            shop.run("count", "customers")
        except RemoteError as error:
            return "'code': 13" in str(error) or "'code': 18" in str(error)
        return False

    with quickstart.client(partial(Commands, addresses.mongo_uri, manifests.DATABASE)) as shop:
        assert not is_refused()
        quickstart.kubectl("delete", "storageuser/checkout")
        wait_for("the open client to be refused", is_refused)
    quickstart.kubectl("wait", "secret/demo-checkout", "--for", "delete")

    shown = quickstart.kubectl("get", "ballast,events,pods,configmaps", "-o", "json") + json.dumps(quickstart.status())
    for namespace in (operator, quickstart):
        shown += namespace.kubectl("logs", "--tail=-1", "--selector=app.kubernetes.io/name=ballast")
    token = base64.b64decode(quickstart.get("secret/demo.status")["data"]["token"]).decode()
    secrets = [
        addresses.security["sasl.password"],
        quickstart.addresses.security["sasl.password"],
        token,
        "PRIVATE KEY",
    ]
    assert [secret for secret in secrets if secret in shown] == []
    assert "users" not in quickstart.kubectl("get", "configmaps", "-o", "name")


def test_a_secret_in_the_way_is_left_alone_until_its_label_hands_it_over(quickstart):
    quickstart.kubectl("create", "secret", "generic", "demo-own", "--from-literal=password=chosen-by-me")
    quickstart.apply(manifests.user("own"))
    quickstart.kubectl("wait", "storageuser/own", "--for", "jsonpath={.status.conditions[0].reason}=SecretUnusable")
    assert list(quickstart.get("secret/demo-own")["data"]) == ["password"]
    quickstart.kubectl("label", "secret/demo-own", "ballast.dev/cluster=demo")
    quickstart.kubectl("wait", "storageuser/own", "--for", "condition=Ready")
    assert Addresses.of(quickstart.secret("own")).security["sasl.password"] == "chosen-by-me"


@pytest.mark.slow
def test_a_named_authority_takes_over_with_no_restart(quickstart, tmp_path):
    def is_signed_by_it():
        with quickstart.client(partial(Greeting, quickstart.pod_host(0), 9092, tmp_path / "tls.crt")):
            return True

    before = containers(quickstart)
    authority(tmp_path)
    with undisturbed_writes(quickstart):
        edit(quickstart, security={"authoritySecret": "mine"})
        wait_for_reason(quickstart, "SecretUnusable", "Secret mine: it does not exist")
        quickstart.kubectl("create", "secret", "tls", "mine", f"--cert={tmp_path}/tls.crt", f"--key={tmp_path}/tls.key")
        wait_for_reason(quickstart, "Applied")
        assert (tmp_path / "tls.crt").read_text() in wait_for(
            "both authorities",
            lambda: (trust := (quickstart.secret() / "ca.crt").read_text()).count("BEGIN") == 2 and trust,
        )
    # These clients trust both. It would sign after an hour, and a new lifetime makes it sign at once.
    with undisturbed_writes(quickstart):
        edit(quickstart, security={"certificateLifetime": "1h"})
        wait_for("the named authority to sign", is_signed_by_it, 90, interval=1, ignore=(RemoteError,))
    assert containers(quickstart) == before


@pytest.mark.slow
def test_certificates_that_expired_without_an_operator_are_renewed_with_no_restart(provider, operator):
    def scale_operator(replicas):
        operator.kubectl("scale", "deployment/ballast-operator", f"--replicas={replicas}")

    def has_expired():
        try:
            with demo.client(partial(Greeting, demo.pod_host(0), 27017, demo.secret() / "ca.crt")):
                return False
        except RemoteError as error:
            return "certificate has expired" in str(error)

    with cluster(provider, "expiry", manifests.quickstart(security={"certificateLifetime": "24s"})) as demo:
        before = containers(demo)
        with demo.client(partial(Workload, demo.addresses)) as workload:
            workload.wait_for_progress()
            scale_operator(0)
            try:
                wait_for("the certificate to expire", has_expired, 60, interval=2)
                workload.wait_for_progress()
            finally:
                scale_operator(2)
            demo.wait_until_balanced()
            assert not has_expired()
            assert containers(demo) == before
            # Its successor must link to the others anew.
            demo.kubectl("delete", "pod", "demo-0")
            workload.wait_for_progress()
            demo.wait_until_balanced()
            assert workload.violations() == []
    operator.wait_for_standby()
