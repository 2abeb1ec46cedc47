"""Notices rules that break or hold again, and hosts that come and go."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from oslo_context.context import generate_request_id

from bayplan.executor import errands
from bayplan.formats import Doc, moves
from bayplan.model.cloud import Cloud
from bayplan.model.errand import NO_PROJECT
from bayplan.model.fleet import Fleet, HostState
from bayplan.model.moves import USUAL, RuleKey, Violation
from bayplan.planner import repair
from bayplan.service.adviser import Adviser
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change
from bayplan.tracker.tracker import Tracker

# The kinds of finding that it keeps.
RULES = "rule"
HOSTS = "host"
# Seconds between looks at every rule, for what no change of host shows.
FULL_LOOK = 60.0

_Key = TypeVar("_Key")


class Sentry:
    """What it has announced is in the books, so it says nothing twice."""

    def __init__(
        self, recorder: Recorder, adviser: Adviser, tracker: Tracker
    ) -> None:
        self._recorder, self._books = recorder, recorder.books
        self._adviser, self._tracker = adviser, tracker
        self._seen: Cloud | None = None
        self._looked_at_all = 0.0
        # Servers in motion, which can change host and leave every index alone.
        self._restless: set[str] = set()
        self._unwell: tuple[Fleet, list[str]] = Fleet(), []

    def look(self) -> None:
        with self._books.locked():
            cloud = self._adviser.view(NO_PROJECT, None).cloud
            known = [RuleKey(*name) for name in self._books.found(RULES)]
            moving = self._being_moved()
        suspects = self._suspects(cloud)
        terms = self._adviser.with_named_rules(USUAL)
        if suspects is None:
            broken = repair.violations(cloud, terms)
        else:
            broken = repair.violations(
                cloud, terms, servers=suspects, rules=known
            )
        with self._books.locked() as change:
            self._note_hosts(change, cloud.fleet)
            self._note_rules(change, broken, moving)
            if change.findings:
                self._books.commit(change)
        servers = cloud.servers
        self._restless = moving | {
            key
            for key in (servers if suspects is None else suspects)
            if key in servers
            and (servers[key].also_on or servers[key].state == "building")
        }
        self._seen = cloud
        if suspects is None:
            self._looked_at_all = self._recorder.now().timestamp()

    def _suspects(self, cloud: Cloud) -> set[str] | None:
        """Return the servers whose rules may have changed. None is all."""
        seen, now = self._seen, self._recorder.now().timestamp()
        if (
            not seen
            or seen.fleet is not cloud.fleet
            or now > self._looked_at_all + FULL_LOOK
        ):
            return None
        keys = set(self._restless)
        for host in _changed(seen.residents, cloud.residents):
            keys |= cloud.residents.get(
                host, frozenset()
            ) ^ seen.residents.get(host, frozenset())
        for deployment in {
            *_changed(seen.members, cloud.members),
            *_changed(seen.ledger.deployments, cloud.ledger.deployments),
            *_changed(seen.ledger.holds, cloud.ledger.holds),
        }:
            keys.update(cloud.members.get(deployment, ()))
        for group in _changed(seen.server_groups, cloud.server_groups):
            if group in cloud.server_groups:
                keys |= cloud.server_groups[group].members
        return keys

    def _being_moved(self) -> set[str]:
        journals = map(self._books.journal, self._books.runs)
        return {
            e.step.key or "" for j in journals for e in errands.unfinished(j)
        }

    def _note_rules(
        self, change: Change, broken: Collection[Violation], moving: set[str]
    ) -> None:
        known, announcer = self._books.found(RULES), self._recorder.announcer
        for each in broken:
            # A group that is moving as a whole is parted for a while.
            if each.rule not in known and moving.isdisjoint(each.servers):
                finding = self._finding(violation=moves.write_violation(each))
                change.findings[RULES, tuple(each.rule)] = finding
                announcer.rule_changed(change, "violated", finding)
        for name in sorted(known.keys() - {each.rule for each in broken}):
            change.findings[RULES, name] = None
            announcer.rule_changed(change, "restored", known[name])

    def _note_hosts(self, change: Change, fleet: Fleet) -> None:
        known = self._books.found(HOSTS)
        states = dict(self._states(fleet))
        for (name,) in known:
            states.setdefault(name, HostState.UP.value)
        for name, state in sorted(states.items()):
            if state == known.get((name,), {}).get("state"):
                continue
            finding = self._finding(host=name, state=state)
            change.findings[HOSTS, (name,)] = (
                None if state == HostState.UP else finding
            )
            if name in fleet:
                self._recorder.announcer.host_changed(change, finding)

    def _states(self, fleet: Fleet) -> Iterator[tuple[str, str]]:
        if self._unwell[0] is not fleet:
            names = [
                h.name for h in fleet.hosts if h.state is not HostState.UP
            ]
            self._unwell = fleet, names
        down = any(fleet[n].state is HostState.DOWN for n in self._unwell[1])
        fenced = self._tracker.fenced() if down else ()
        for name in self._unwell[1]:
            yield name, "fenced" if name in fenced else fleet[name].state.value

    def _finding(self, **facts: object) -> Doc:
        since = self._recorder.now().timestamp()
        return {"request_id": generate_request_id(), "since": since, **facts}


def _changed(
    old: Mapping[_Key, object], new: Mapping[_Key, object]
) -> list[_Key]:
    if old is new:
        return []
    altered = [key for key, value in new.items() if old.get(key) is not value]
    return altered + [key for key in old if key not in new]
