"""Certificates as cert-manager makes them by default, and what a server shows."""

import shutil
import socket
import ssl
from contextlib import nullcontext
from pathlib import Path

from harness import tools
from harness.processes import run


def _make(folder: Path, subject: str, *options: str | Path) -> bytes:
    """Writes tls.crt, and an RSA key in PKCS #1 to tls.key. Returns the certificate as DER."""
    folder.mkdir(parents=True, exist_ok=True)
    openssl, key, made = tools.program("openssl", "openssl"), folder / "tls.key", folder / "tls.crt"
    run(openssl, "genrsa", "-traditional", "-out", key, "2048")
    run(openssl, "req", "-x509", "-days", "2", "-subj", subject, "-key", key, "-out", made, *options)
    return ssl.PEM_cert_to_DER_cert(made.read_text())


def authority(folder: Path) -> None:
    _make(folder, f"/O=Example/CN={folder.name}", "-addext", "keyUsage=critical,keyCertSign")


def certificate(folder: Path, issuer: Path, names: str) -> bytes:
    """`names` are as OpenSSL writes them, such as "DNS:a,IP:127.0.0.1"."""
    extensions = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE")
    made = _make(folder, "/CN=server", "-CA", issuer / "tls.crt", "-CAkey", issuer / "tls.key", *extensions)
    shutil.copy(issuer / "tls.crt", folder / "ca.crt")
    return made


def shown_certificate(host: str, port: int, trust: Path) -> bytes | None:
    """Raises unless it is valid, for that host, and from an authority in `trust`."""
    context = ssl.create_default_context(cafile=trust)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection((host, port), 10) as plain, context.wrap_socket(plain, server_hostname=host) as tls:
        return tls.getpeercert(binary_form=True)


class Greeting(nullcontext[None]):
    """`shown_certificate` in the form that runs where Pods can be reached."""

    def __init__(self, host: str, port: int, trust: Path) -> None:
        super().__init__()
        shown_certificate(host, port, trust)
