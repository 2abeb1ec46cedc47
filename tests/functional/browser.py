"""Headless Chromium, driven over a pipe. It opens only local files."""

import base64
import itertools
import json
import os
import select
import subprocess
from pathlib import Path

import fixtures

PATIENCE = 120
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--remote-debugging-pipe",
]
# Chromium reads commands from descriptor 3, and answers on 4.
_PLUMBED = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'
_TROUBLE = (
    "Log.entryAdded",
    "Page.javascriptDialogOpening",
    "Runtime.exceptionThrown",
)


class Browser(fixtures.Fixture):
    def __init__(self, program):
        self._program = program

    def _setUp(self):
        self._home = Path(self.useFixture(fixtures.TempDir()).path)
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        profile = f"--user-data-dir={self._home / 'profile'}"
        argv = [self._program, *FLAGS, *as_root, profile, "about:blank"]
        self._process = subprocess.Popen(
            ["sh", "-c", _PLUMBED, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.addCleanup(self._process.__exit__, None, None, None)
        self.addCleanup(os.killpg, self._process.pid, 9)
        self._ids, self._unread, self._events = itertools.count(1), b"", []
        self._session = {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        sent = {"id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(
            json.dumps(sent | self._session).encode() + b"\0"
        )
        while (message := self._receive()).get("id") != sent["id"]:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], PATIENCE)[0], "no answer"
            more = pipe.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _heard(self, *methods):
        return [e["params"] for e in self._events if e["method"] in methods]

    def open(self, page, scheme="light", width=1280, height=800):
        file = self._home / f"{next(self._ids)}.html"
        file.write_text(page)
        self.url = file.as_uri()
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self._events.clear()
        loaded = self.call("Page.navigate", url=self.url)["loaderId"], "load"
        while loaded not in (
            (each["loaderId"], each["name"])
            for each in self._heard("Page.lifecycleEvent")
        ):
            self._events.append(self._receive())

    def value(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.value(f"[...{found}].map((e) => {expression})")

    def click(self, selector, text=""):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        has = f"e.textContent.includes({json.dumps(text)})"
        self.value(f"[...{found}].find((e) => {has}).click()")

    def find(self, text):
        self.each("[type=search]", "(e.focus(), e.select())")
        self.call("Input.insertText", text=text)

    def trouble(self):
        """Errors, dialogs, and requests for anything but the page."""
        requests = self._heard("Network.requestWillBeSent")
        urls = {each["request"]["url"] for each in requests} - {self.url}
        return [*self._heard(*_TROUBLE), *urls]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
