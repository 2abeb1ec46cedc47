"""A history, sorted into what the checks ask about."""

import bisect
import collections
import datetime
from typing import NamedTuple


class Event(NamedTuple):
    sequence: int
    message_id: str
    # Without "bayplan."
    type: str
    # It was made at this time, and committed later.
    at: float
    data: dict


class Look(NamedTuple):
    began: float
    at: float
    cloud: dict


class Rest(NamedTuple):
    """A deployment whose run has ended, before its caller asks for more."""

    name: str
    # What it must now be.
    manifest: dict
    look: Look


class Facts:
    def __init__(self, records):
        self._by_kind = collections.defaultdict(list)
        for record in records:
            self._by_kind[record["kind"]].append(record)
        if not self["setup"]:
            raise ValueError("this history ends before its trial has begun")
        self.setup = self["setup"][0]
        # Only a trial that has run to its end has read the engine's records.
        self.final = next(iter(self["final"]), None)
        self.events = [_event(each["event"]) for each in self["stored"]]
        self.looks = list(_looks(self["look"]))
        self.answers = [call for call in self["call"] if "answer" in call]
        self.rests = list(self._rests())

    def __getitem__(self, kind):
        return self._by_kind[kind]

    def events_of(self, *types):
        return [event for event in self.events if event.type in types]

    def look_after(self, moment):
        """The first that began after it, if any did."""
        at = bisect.bisect(self.looks, moment, key=lambda look: look.began)
        return self.looks[at] if at < len(self.looks) else None

    def look_before(self, moment):
        return [look for look in self.looks if look.at <= moment][-1]

    def _rests(self):
        asked = {a["answer"]["id"]: a["subject"] for a in self.answers}
        # By deployment. After a failure nobody can say what it should be.
        standing = {}
        for told in self["told"]:
            name = asked[told["plan"]]["name"]
            if "groups" in asked[told["plan"]]:
                standing.setdefault(name, {"groups": {}})
            if told["status"] == "completed":
                standing[name] = asked[told["plan"]]
            elif told["status"] != "rolled-back":
                standing[name] = None
            if standing.get(name) and (look := self.look_after(told["at"])):
                yield Rest(name, standing[name], look)


def owner(name):
    """The deployment and the group of a member, such as shop/db-0."""
    deployment, _, server = (name or "").partition("/")
    return deployment, server.rpartition("-")[0]


def servers_of(cloud, deployment, groups=None):
    """By UUID."""
    return {
        uuid: server
        for uuid, server in cloud["servers"].items()
        for name, group in [owner(server["member"])]
        if name == deployment and (groups is None or group in groups)
    }


def moment(text):
    parsed = datetime.datetime.fromisoformat(text)
    return parsed.replace(tzinfo=datetime.UTC).timestamp()


def _event(doc):
    return Event(
        doc["sequence"],
        doc["message_id"],
        doc["event_type"].removeprefix("bayplan."),
        moment(doc["timestamp"]),
        doc["payload"]["bayplan_object.data"],
    )


def _looks(records):
    cloud = None
    for record in records:
        cloud = record["cloud"] or cloud
        yield Look(record["began"], record["at"], cloud)
