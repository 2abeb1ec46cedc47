"""The project's own documents, from which the fuzzers start."""

import inspect
import json
import re
from pathlib import Path

import yaml

from bayplan.formats import loading, manifest, snapshot
from bayplan.tracker import notifications
from bayplan.tracker.payload import DATA
from tests.support import paths

SAMPLES = Path(__file__).with_name("samples")
EXAMPLES = paths.ROOT / "doc/examples"
_READ = re.findall(r'"(\w+)"', inspect.getsource(notifications))


def sample(name):
    return (SAMPLES / name).read_bytes()


def example(name):
    return (EXAMPLES / name).read_bytes()


def encoded(doc):
    return json.dumps(doc).encode()


def cloud():
    return snapshot.read(loading.load_file(SAMPLES / "snapshot.yaml"))


def shop():
    return manifest.read(loading.load_file(SAMPLES / "manifest.yaml"), "alpha")


def cases():
    """Return the small ones of tests/cases, each a cloud and a request."""
    files = sorted((paths.ROOT / "tests/cases").glob("*/*.yaml"))
    texts = (file.read_text() for file in files)
    return [yaml.safe_load(text) for text in texts if len(text) < 3000]


def stories():
    """Return what Nova sent in each step of the capture, cut to size."""
    lines = (paths.CAPTURES / "notifications.jsonl").read_text().splitlines()
    steps = json.loads((paths.CAPTURES / "steps.json").read_text())
    messages = [json.loads(line, object_hook=_lean) for line in lines]
    return [messages[s["first_line"] - 1 : s["last_line"]][:6] for s in steps]


def _lean(doc):
    """Keep the fields that the tracker reads, so that changes fall there."""
    if DATA in doc:
        return {DATA: {k: v for k, v in doc[DATA].items() if k in _READ}}
    return doc
