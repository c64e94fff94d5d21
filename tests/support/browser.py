"""Opening a page in headless Chromium, which is driven over a pipe and can resolve no host."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from typing import NamedTuple

CHROMIUM = shutil.which("chromium")

_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--window-size=1200,900",
]  # fmt: skip
_STATE = """({
    text: document.body.innerText,
    tags: [...new Set([...document.querySelectorAll("*")].map(e => e.localName))],
    widths: [...document.images].map(image => image.naturalWidth),
    overflows: document.documentElement.scrollWidth > innerWidth,
})"""


class Visit(NamedTuple):
    requests: list[str]
    """Whatever the page asked for, beyond itself and the data inside it."""
    console: list[dict]
    text: str
    tags: list[str]
    widths: list[int]
    """Of each image; 0 for one that did not load."""
    overflows: bool


class Browser:
    def __init__(self, process):
        self._process, self._ids, self._unread, self._events = process, itertools.count(), b"", []

    def visit(self, path):
        target = self._call("Target.createTarget", url="about:blank")["targetId"]
        tab = self._call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Network", "Log", "Runtime", "Page"):
            self._call(f"{domain}.enable", tab)
        self._events.clear()
        self._call("Page.navigate", tab, url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()
        state = self._call("Runtime.evaluate", tab, expression=_STATE, returnByValue=True)
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        console = self._seen(
            "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"
        )
        self._call("Target.closeTarget", targetId=target)
        others = [url for url in urls[1:] if not url.startswith("data:")]
        return Visit(others, console, **state["result"]["value"])

    def _call(self, method, tab=None, **params):
        message = {"id": next(self._ids), "method": method, "params": params}
        message |= {"sessionId": tab} if tab else {}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != message["id"]:
            pass
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read(2**16)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]


@contextmanager
def chromium(limit=120):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS, f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        # It reads commands from descriptor 3 and answers on 4.
        words = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
        pipe = subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, bufsize=0) as process:
            watchdog = threading.Timer(limit, process.kill)
            watchdog.start()
            try:
                yield Browser(process)
            finally:
                watchdog.cancel()
                process.terminate()
