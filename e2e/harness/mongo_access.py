"""A cluster's MongoDB port as each of its users reaches it, with TLS and login on."""

import base64
import hashlib
import hmac
import ssl
from typing import Any

from pymongo import MongoClient

from harness import manifests
from harness.clients import Addresses, Document, mongo_client
from harness.dev import DevCluster
from harness.waiting import wait_for
from harness.wire import MongoConnection

NONCE = "fyko+d2lbbFgONRv9qkxdawL"


def user(name: str, **levels: list[str]) -> str:
    """A StorageUser. Each level lists patterns of collections, or "cluster"."""
    grants = [
        {"access": access} | ({"cluster": True} if scope == "cluster" else {"collection": scope})
        for access, scopes in levels.items()
        for scope in scopes
    ]
    return manifests.user(name, *grants)


class Scram:
    """The client's side of SCRAM-SHA-256."""

    def __init__(self, name: str, password: str) -> None:
        self.bare, self.password = f"n={name},r={NONCE}", password

    def start(self, **options: bool) -> Document:
        return {"saslStart": 1, "mechanism": "SCRAM-SHA-256", "payload": f"n,,{self.bare}".encode(), "options": options}

    def proceed(self, challenge: Document) -> Document:
        text = challenge["payload"].decode()
        parts = dict(part.split("=", 1) for part in text.split(","))
        salted = hashlib.pbkdf2_hmac("sha256", self.password.encode(), base64.b64decode(parts["s"]), int(parts["i"]))
        key, unproven = hmac.digest(salted, b"Client Key", "sha256"), f"c=biws,r={parts['r']}"
        signature = hmac.digest(hashlib.sha256(key).digest(), f"{self.bare},{text},{unproven}".encode(), "sha256")
        proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True))).decode()
        payload = f"{unproven},p={proof}".encode()
        return {"saslContinue": 1, "conversationId": challenge["conversationId"], "payload": payload}


class Line(MongoConnection):
    """One connection over TLS."""

    def __init__(self, port: int, trust: ssl.SSLContext) -> None:
        super().__init__(port)
        self.socket = trust.wrap_socket(self.socket, server_hostname="127.0.0.1")

    def ask(self, command: Document, database: str = "admin") -> Document:
        return self.call({**command, "$db": database})


class Door:
    def __init__(self, cluster: DevCluster) -> None:
        self.cluster = cluster
        self.authority = cluster.secret() / "ca.crt"
        self.trust = ssl.create_default_context(cafile=self.authority)

    def secret(self, name: str, key: str) -> str:
        return (self.cluster.secret(name) / key).read_text()

    def uri(self, name: str) -> str:
        return Addresses.of(self.cluster.secret(name)).mongo_uri

    def client(self, name: str, **options: Any) -> MongoClient[Document]:
        return mongo_client(self.uri(name), **options)

    def scram(self, name: str) -> Scram:
        return Scram(name, self.secret(name, "password"))

    def stranger(self, node: int = 0) -> Line:
        return Line(self.cluster.mongo_port + node, self.trust)

    def line(self, name: str, node: int = 0) -> Line:
        """Waits until the agent knows the user."""

        def log_in() -> Line | None:
            scram, line = self.scram(name), self.stranger(node)
            if line.ask(scram.proceed(line.ask(scram.start(skipEmptyExchange=True)))).get("done"):
                return line
            line.socket.close()
            return None

        return wait_for(f"{name} to log in", log_in, ignore=(FileNotFoundError,))
