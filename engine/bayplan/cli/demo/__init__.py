"""A demo that runs the real engine in this process, over sample files."""

import argparse
import json
import uuid
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import TYPE_CHECKING

from bayplan.cli import base
from bayplan.formats import Doc, loading, manifest, snapshot
from bayplan.formats.text import listings, plans
from bayplan.formats.text.layout import table
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.model.errors import Unavailable

if TYPE_CHECKING:
    from bayplan.service.embedded import Embedded


def _sample(name: str) -> bytes:
    return resources.files(__name__).joinpath(name).read_bytes()


def _load(name: str) -> object:
    return loading.load_bytes(_sample(name), name)


class Demo(base.Command):
    """Watch the engine work on a sample cloud."""

    epilog = ""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """There are none."""

    def take_action(self, args: argparse.Namespace) -> None:
        from bayplan.service.embedded import Embedded

        self.say(["Starting the engine here, on SQLite and an in-memory bus."])
        with Embedded(snapshot.read(_load("cloud.yaml"))) as engine:
            script = _Script(engine)
            self._section("1. A sample cloud (used/capacity)", script.hosts())
            self._section("2. Nova reports changes", script.notifications())
            self._section("3. Reserve 'shop'", script.reserve("shop.yaml"))
            self._section("4. Reserve 'search'", script.reserve("search.yaml"))
        self.say(["", "Next: bayplan plan MANIFEST --snapshot CLOUD"])

    def _section(self, title: str, lines: Iterable[str]) -> None:
        self.say(["", title, ""])
        for line in lines:
            self.say([f"   {line}".rstrip()])


class _Script:
    def __init__(self, engine: "Embedded") -> None:
        self._engine = engine
        self._client, self._context = engine.client, engine.context
        self._seen = 0

    def _hosts(self) -> list[Doc]:
        return [dict(host) for host in self._client.list_hosts(self._context)]

    def hosts(self) -> Iterator[str]:
        return listings.hosts(self._hosts())

    def notifications(self) -> Iterator[str]:
        rows = []
        for message in json.loads(_sample("notifications.json")):
            before = self._hosts()
            self._engine.notify(**message)
            for old, new in zip(before, self._hosts(), strict=True):
                if change := _difference(old, new):
                    rows.append((message["event_type"], new["name"], change))
        return table(["NOTIFICATION", "HOST", "THE ENGINE NOW SEES"], rows)

    def reserve(self, name: str) -> Iterator[str]:
        request = manifest.write(manifest.read(_load(name), DEFAULT_PROJECT))
        # Past its version and name, the file says what is asked for.
        yield from _sample(name).decode().splitlines()[2:]
        yield ""
        key = str(uuid.uuid4())
        decision = self._client.reserve(self._context, request, key=key)
        yield from plans.plan(dict(decision))
        yield from ("", "Heard on the bus:")
        yield from self._events()

    def _events(self) -> Iterator[str]:
        last = self._client.get_status(self._context)["last_sequence"]
        while self._seen < last:
            if (event := self._engine.next_event()) is None:
                raise Unavailable(f"event {self._seen + 1} did not arrive")
            self._seen = event["sequence"]
            yield listings.event(dict(event))


def _difference(old: Doc, new: Doc) -> str | None:
    if old["state"] != new["state"]:
        return f"{new['state']}; was {old['state']}"
    if old["used"] != new["used"]:
        return f"{new['used']['VCPU']} VCPU used; was {old['used']['VCPU']}"
    return None
