"""Headless Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import tools
from harness.processes import free_ports
from harness.waiting import wait_for
from harness.web import fetch

# Without these, Chromium calls home at every start.
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1400,900"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"),
]


def install() -> tuple[str, str]:
    """The paths of Chromium and its driver."""
    return tools.program("chromium", "chromium"), tools.program("chromedriver", "chromium-driver")


def _post(url: str, arguments: dict[str, Any]) -> Any:
    answer = fetch(url, "POST", body=json.dumps(arguments).encode())
    assert answer.status == 200, answer.text
    return json.loads(answer.text)["value"]


class Browser:
    def __init__(self, session: str) -> None:
        self._session = session

    def open(self, url: str) -> None:
        _post(f"{self._session}/url", {"url": url})

    def run(self, script: str, *arguments: Any) -> Any:
        return _post(f"{self._session}/execute/sync", {"script": script, "args": arguments})

    def texts(self, selector: str) -> list[str]:
        """Of the matching elements that are shown."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((it) => it.checkVisibility())"
        return list(self.run(f"return {shown}.map((it) => it.innerText)", selector))

    def click(self, selector: str) -> None:
        _post(f"{self._element(selector)}/click", {})

    def type(self, selector: str, text: str) -> None:
        _post(f"{self._element(selector)}/value", {"text": text})

    def complaints(self) -> list[str]:
        """What has reached the console since the last call, such as errors and breaches of the page's policy."""
        return [entry["message"] for entry in _post(f"{self._session}/se/log", {"type": "browser"})]

    def screenshot(self, path: Path, scheme: str) -> None:
        """Of the whole page, in the colour scheme `light` or `dark`."""
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        whole = self._devtools("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        picture = self._devtools("Page.captureScreenshot", captureBeyondViewport=True, clip=whole)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(picture["data"]))

    def _element(self, selector: str) -> str:
        (reference,) = _post(f"{self._session}/element", {"using": "css selector", "value": selector}).values()
        return f"{self._session}/element/{reference}"

    def _devtools(self, command: str, **parameters: Any) -> Any:
        return _post(f"{self._session}/goog/cdp/execute", {"cmd": command, "params": parameters})


@contextmanager
def chromium(profile: Path) -> Iterator[Browser]:
    (browser, driver), port = install(), free_ports(1)
    url = f"http://127.0.0.1:{port}"
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    wishes = {"goog:chromeOptions": {"binary": browser, "args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
    with subprocess.Popen([driver, f"--port={port}", "--silent"], stdin=subprocess.DEVNULL) as process:
        try:
            wait_for("ChromeDriver", lambda: fetch(f"{url}/status").status == 200, ignore=(OSError,))
            session = _post(f"{url}/session", {"capabilities": {"alwaysMatch": wishes}})["sessionId"]
            try:
                yield Browser(f"{url}/session/{session}")
            finally:
                fetch(f"{url}/session/{session}", "DELETE")
        finally:
            process.terminate()
