"""Notices rules that break or hold again, and hosts that come and go."""

from collections.abc import Collection, Iterator

from oslo_context.context import generate_request_id

from bayplan.executor import move_journal
from bayplan.formats import Doc, move_plan
from bayplan.model import stack
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.fleet import Fleet, HostState
from bayplan.model.moves import RuleKey, Violation
from bayplan.model.rule import AT_THE_END, RuleType
from bayplan.model.run import StepStatus
from bayplan.model.step import Action
from bayplan.planner import moves
from bayplan.planner.rules import ignored
from bayplan.service.maintenance.dirty_set import DirtySet
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker

# The kinds of finding that it keeps.
RULES = "rule"
HOSTS = "host"
_IGNORED = "ignored-rule"
# Seconds between checks of every rule, for changes that move no server.
FULL_CHECK = 900.0
# Seconds for which a stack that lost a server may still be being deleted.
_SHRINKING = 30.0


class RuleMonitor:
    """Stores each finding, so that none is announced twice."""

    def __init__(
        self, region: Region, planner: PlanningManager, tracker: Tracker
    ) -> None:
        self._region, self._planner, self._tracker = region, planner, tracker
        self._seen: DirtySet | None = None
        self._last_full_check = 0.0
        # Migrating servers, which can change host without changing any index.
        self._migrating: set[str] = set()
        # Servers that a run is handling. They are checked when it ends.
        self._deferred: set[str] = set()
        # When each stack last lost a server, if that was lately.
        self._losses: dict[DeploymentKey, float] = {}
        # The servers that broke each rule at its last check.
        self._breaking: dict[RuleKey, tuple[str, ...]] = {}
        self._unwell: tuple[Fleet, list[str]] = Fleet(), []

    def check(self) -> None:
        state = self._region.snapshot()
        cloud = self._planner.cloud(state=state)
        known = [RuleKey(*name) for name in state.found(RULES)]
        moving, resizing = self._in_runs(state)
        now = self._region.now().timestamp()
        # If this check fails, the next one covers everything.
        seen, self._seen = self._seen, None
        if seen and now <= self._last_full_check + FULL_CHECK:
            keys = seen.take(cloud) | self._migrating
            leaving = self._shrinking(cloud, seen.shrunk, now)
            keys |= self._deferred - moving - resizing - leaving
            # So that a rule which stays broken costs nothing.
            again = [rule for rule in known if self._touched(rule, keys)]
            found = moves.verdict(cloud, keys, None, again)
        else:
            seen, keys = DirtySet(cloud), set(cloud.servers)
            self._last_full_check = now
            leaving = self._shrinking(cloud, (), now)
            found = moves.verdict(cloud, None, None, None)
            found.unbroken.update(known)
            found.unbroken.difference_update(v.rule for v in found.broken)
        busy = moving, resizing, leaving
        changes = [v for v in found.broken if not _is_transient(v, *busy)]
        unheeded = list(ignored.in_cloud(cloud))
        with self._region.transaction() as tx:
            self._note_hosts(tx, cloud.fleet)
            self._note_rules(tx, changes, found.unbroken - found.pending)
            self._note_ignored(tx, unheeded)
        self._seen = seen
        self._migrating = _migrating_among(cloud, keys)
        self._deferred = moving | resizing | leaving
        for rule in found.unbroken:
            self._breaking.pop(rule, None)
        self._breaking |= {each.rule: each.servers for each in found.broken}

    def _touched(self, rule: RuleKey, keys: set[str]) -> bool:
        return rule not in self._breaking or not keys.isdisjoint(
            self._breaking[rule]
        )

    def _shrinking(
        self, cloud: Cloud, shrunk: Collection[DeploymentKey], now: float
    ) -> set[str]:
        """Note stacks that lose servers: Heat reports a deletion late."""
        stacks = (key for key in shrunk if key.name.startswith(stack.PREFIX))
        losses = self._losses | dict.fromkeys(stacks, now)
        self._losses = {
            k: at for k, at in losses.items() if now < at + _SHRINKING
        }
        return {s for key in self._losses for s in cloud.members.get(key, ())}

    def _in_runs(self, state: RegionState) -> tuple[set[str], set[str]]:
        """Return the servers that plans are to move, and that Nova places."""
        journals = state.journals.values()
        steps = (e.step for j in journals for e in move_journal.unfinished(j))
        started = (e for j in journals for e in j.having(StepStatus.STARTED))
        return {step.key or "" for step in steps}, {
            # A new server is only in its step's notes so far.
            entry.server or entry.notes.get("server", "")
            for entry in started
            if entry.step.action
            in (Action.RESIZE, Action.REVERT, Action.CREATE)
        }

    def _note_rules(
        self,
        tx: Transaction,
        broken: Collection[Violation],
        sound: Collection[RuleKey],
    ) -> None:
        known = tx.state.found(RULES)
        for each in broken:
            if each.rule not in known:
                finding = self._finding(
                    self._tracker.cause_of_servers(each.servers),
                    violation=move_plan.write_violation(each),
                )
                tx.change.findings[RULES, tuple(each.rule)] = finding
                tx.events.rule_changed("violated", finding)
        for name in sorted(name for name in known if name in sound):
            tx.change.findings[RULES, name] = None
            tx.events.rule_changed("restored", known[name])

    def _note_ignored(
        self, tx: Transaction, found: Collection[ignored.Ignored]
    ) -> None:
        known = tx.state.found(_IGNORED)
        now = {(i.group.id if i.group else i.message,): i for i in found}
        for name in sorted(now.keys() - known.keys()):
            group, message = now[name]
            finding = self._finding(
                None, server_group=group and group.id, message=message
            )
            tx.change.findings[_IGNORED, name] = finding
            tx.events.rule_ignored(group.project if group else None, finding)
        for gone in known.keys() - now.keys():
            tx.change.findings[_IGNORED, gone] = None

    def _note_hosts(self, tx: Transaction, fleet: Fleet) -> None:
        known = tx.state.found(HOSTS)
        states = dict(self._states(fleet))
        for (name,) in known:
            states.setdefault(name, HostState.UP.value)
        for name, state in sorted(states.items()):
            if state == known.get((name,), {}).get("state"):
                continue
            finding = self._finding(
                self._tracker.cause_of_host(name), host=name, state=state
            )
            tx.change.findings[HOSTS, (name,)] = (
                None if state == HostState.UP else finding
            )
            if name in fleet:
                tx.events.host_changed(finding)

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

    def _finding(self, cause: str | None, **facts: object) -> Doc:
        return {
            "request_id": cause or generate_request_id(),
            "since": self._region.now().timestamp(),
            **facts,
        }


def _is_transient(
    violation: Violation,
    moving: set[str],
    resizing: set[str],
    leaving: set[str],
) -> bool:
    """Say whether work under way may be about to end a violation.

    Servers that move together are apart for a while, a resize goes where Nova
    likes until it is confirmed, and deletions come in any order.
    """
    deferred = [resizing]
    if violation.type in AT_THE_END:
        deferred.append(moving)
    if violation.type in (RuleType.QUORUM, RuleType.SPREAD):
        deferred.append(leaving)
    return not all(keys.isdisjoint(violation.servers) for keys in deferred)


def _migrating_among(cloud: Cloud, keys: Collection[str]) -> set[str]:
    """Say whether it is migrating. An evacuated one only seems to be."""
    fleet = cloud.fleet
    return {
        server.key
        for server in filter(None, map(cloud.servers.get, keys))
        if server.state == "building"
        or any(
            name not in fleet or fleet[name].state is not HostState.DOWN
            for name in server.also_on
        )
    }
