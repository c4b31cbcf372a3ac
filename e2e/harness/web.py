"""HTTP requests, and the figures that Prometheus would read."""

import http.client
import json
import re
import ssl
from contextlib import closing
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from harness.tools import REPOSITORY

ALERTS = REPOSITORY / "charts/ballast/files/alerts.yaml"
DASHBOARD = REPOSITORY / "charts/ballast/files/dashboard.json"
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Answer(NamedTuple):
    status: int
    text: str


def fetch(url: str, method: str = "GET", headers: dict[str, str] | None = None, body: bytes | None = None) -> Answer:
    """It checks no certificate, since the operator makes its own."""
    parts, context = urlsplit(url), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    secure = http.client.HTTPSConnection(parts.netloc, timeout=90, context=context)
    with closing(secure if parts.scheme == "https" else http.client.HTTPConnection(parts.netloc, timeout=90)) as line:
        line.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers or {})
        answer = line.getresponse()
        return Answer(answer.status, answer.read().decode())


class Client:
    """`fetch` as a method, so that it can be called in another process."""

    fetch = staticmethod(fetch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class Figures:
    """The samples of some pages in the OpenMetrics format."""

    def __init__(self, *answers: Answer) -> None:
        assert all(answer.status == 200 and answer.text.endswith("# EOF\n") for answer in answers), answers
        self.samples: list[tuple[str, dict[str, str], float]] = []
        for line in (line for answer in answers for line in answer.text.split("\n") if line[:1] not in ("", "#")):
            series, value = line.rsplit(" ", 1)
            name, _, labels = series.partition("{")
            pairs = {key: json.loads(f'"{text}"', strict=False) for key, text in LABEL.findall(labels)}
            self.samples.append((name, pairs, float(value)))

    @property
    def names(self) -> set[str]:
        return {name for name, _, _ in self.samples}

    def total(self, metric: str, **wanted: str) -> float | None:
        """The sum of the series of `ballast_<metric>` that have these labels, if there are any."""
        named = ((labels, value) for name, labels, value in self.samples if name == f"ballast_{metric}")
        values = [value for labels, value in named if wanted.items() <= labels.items()]
        return sum(values) if values else None


def charted_metrics() -> set[str]:
    """The metrics that the chart's alert rules and dashboard name."""
    return set(re.findall(r"\bballast_\w+", ALERTS.read_text() + DASHBOARD.read_text()))
