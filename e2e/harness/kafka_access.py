"""Single Kafka requests over TLS, as any user of a cluster under `dev`."""

import ssl
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kafka.net.sasl.scram import ScramClient
from kafka.protocol import admin, consumer, metadata, producer, sasl

from harness.wire import KafkaConnection

MODULES = (admin, consumer, metadata, producer, sasl)


def request(api: str, version: int, **fields: Any) -> Any:
    """One of kafka-python's requests, with its inner structures given as dictionaries."""
    kind = next(getattr(module, f"{api}Request") for module in MODULES if hasattr(module, f"{api}Request"))
    return kind(version=version, **_structures(kind, fields))


def _structures(kind: Any, fields: dict[str, Any]) -> dict[str, Any]:
    def convert(name: str, value: Any) -> Any:
        if not (isinstance(value, list) and value and isinstance(value[0], dict)):
            return value
        inner = kind.fields[name].data_class
        return [inner(**_structures(inner, entry)) for entry in value]

    return {name: convert(name, value) for name, value in fields.items()}


def compact(text: str | None) -> bytes:
    return b"\0" if text is None else bytes([len(text) + 1]) + text.encode()


@dataclass
class Raw:
    """A request in the flexible encoding that kafka-python lacks. Its reply has an error code at `code_at`."""

    key: int
    version: int
    body: bytes
    code_at: int


def consumer_group_heartbeat(group: str, topic: str | None = None, pattern: str | None = None) -> Raw:
    """Joins, or joins again."""
    member = compact(group) + compact("member") + struct.pack(">ibbi", 0, 0, 0, 60_000)
    topics = b"\1" if topic is None else b"\2" + compact(topic)
    return Raw(68, 1, member + topics + compact(pattern) + b"\0\1\0", code_at=9)


def consumer_group_describe(group: str) -> Raw:
    return Raw(69, 1, b"\2" + compact(group) + b"\0\0", code_at=10)


@dataclass(frozen=True)
class Answer:
    """All error codes of a reply but 0, and the reply as text."""

    codes: frozenset[int]
    text: str


def _codes(value: Any) -> set[int]:
    if isinstance(value, list):
        return {code for entry in value for code in _codes(entry)}
    if not isinstance(value, dict):
        return set()
    own = {code for name, code in value.items() if name.endswith("error_code") and code}
    return own | _codes(list(value.values()))


class TlsConnection(KafkaConnection):
    """`secret` is the folder with a user's keys."""

    def __init__(self, port: int, secret: Path) -> None:
        super().__init__(port)
        self.user, self.password = ((secret / key).read_text() for key in ("username", "password"))
        context = ssl.create_default_context(cafile=secret / "ca.crt")
        self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")

    def log_in(self, mechanism: str = "SCRAM-SHA-256", version: int = 1) -> Self:
        """Raises PermissionError with the code and the message of a refusal."""

        def accepted(reply: Any) -> Any:
            if reply.error_code:
                raise PermissionError(reply.error_code, getattr(reply, "error_message", None))
            return reply

        def exchange(token: bytes) -> bytes:
            if version == 0:
                self.send_frame(token)
                return self.read_frame()
            return bytes(accepted(self.call(request("SaslAuthenticate", 2, auth_bytes=token))).auth_bytes)

        accepted(self.call(request("SaslHandshake", version, mechanism=mechanism)))
        scram = ScramClient(self.user, self.password, mechanism)
        scram.process_server_first_message(exchange(scram.first_message()))
        scram.process_server_final_message(exchange(scram.final_message()))
        return self

    def send_frame(self, frame: bytes) -> None:
        self.socket.sendall(struct.pack(">i", len(frame)) + frame)

    def ask(self, asked: Any) -> Answer:
        if not isinstance(asked, Raw):
            reply = self.call(asked).to_dict(json=False)
            return Answer(frozenset(_codes(reply)), repr(reply))
        self.send_frame(struct.pack(">hhihB", asked.key, asked.version, 7, -1, 0) + asked.body)
        frame = self.read_frame()
        return Answer(frozenset(struct.unpack_from(">h", frame, asked.code_at)) - {0}, repr(frame))
