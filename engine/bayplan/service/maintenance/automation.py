"""The automations. Each is off, or proposes a plan, or carries it out."""

import dataclasses
import enum
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oslo_config import cfg
from oslo_context.context import RequestContext, generate_request_id
from oslo_log import log

from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.errors import (
    BayplanError,
    Conflict,
    InvalidInput,
    Unavailable,
)
from bayplan.model.fleet import HostState
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import MoveOptions, Purpose, RebalanceGoal, RuleKey
from bayplan.planner.moves import undraining
from bayplan.service.maintenance import rule_monitor
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.maintenance.recreation import RECREATE, RecreateManager
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.state import drain_records
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.store.records import Name
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# The kinds of finding that it keeps, beside one for each automation.
_PACE = "pace"
_ALARM = "alarm"
_REBALANCE = "rebalance"
_HOUR = 3600.0
# Seconds before a finding that persists is planned for again. It doubles.
_FIRST_RETRY = 300.0
_LAST_RETRY = 24 * _HOUR


class Mode(enum.StrEnum):
    OFF = "off"
    PROPOSE = "propose"
    ACT = "act"


class _Automation(NamedTuple):
    name: str
    # Findings, each with its `since` and `request_id`.
    findings: Mapping[Name, Doc]
    # Makes one plan, and returns its document.
    plan: Callable[[KeyedCall, Sequence[Name], bool], Doc]
    # Whether one plan handles all findings that are due.
    together: bool = True


class AutomationManager:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        region: Region,
        tracker: Tracker,
        move_manager: MoveManager,
        recreate_manager: RecreateManager,
    ) -> None:
        self._options, self._load_options = conf.automation, conf.load
        self._next_load_check = 0.0
        self._time_limit = conf.planning.time_limit
        self._region, self._tracker = region, tracker
        self._moves, self._recreation = move_manager, recreate_manager

    def check(self) -> None:
        if self._tracker.stale:
            return
        with self._region.transaction() as tx:
            cloud = self._tracker.snapshot()
            alarmed = self._check_mass_failure(tx, cloud)
            automations = self._automations(tx.state, cloud)
            for each in automations:
                tried = tx.state.found(each.name)
                for name in tried.keys() - each.findings.keys():
                    tx.change.findings[each.name, name] = None
        for each in automations:
            if (mode := Mode(self._options[each.name])) is not Mode.OFF:
                self._handle(each, mode is Mode.ACT and not alarmed)

    def check_load(self) -> None:
        """It has its own thread, so that Prometheus delays no evacuation."""
        mode = Mode(self._options[_REBALANCE])
        resting = time.monotonic() < self._next_load_check
        if resting or mode is Mode.OFF or self._tracker.stale:
            return
        self._next_load_check = time.monotonic() + self._load_options.interval
        deadline = time.monotonic() + self._time_limit
        try:
            # A trial, so that a host that cannot be relieved fills no record.
            trial = self._moves.plan(self._rebalance(), deadline)
        except Unavailable as error:
            LOG.warning("The automation rebalance made no plan: %s", error)
            return
        with self._region.transaction() as tx:
            findings = self._busy(tx, {(m.source or "",) for m in trial.moves})
            act = mode is Mode.ACT and not tx.state.found(_ALARM)
        self._handle(_Automation(_REBALANCE, findings, self._plan_moves), act)

    def _busy(self, tx: Transaction, hosts: set[Name]) -> dict[Name, Doc]:
        """Return findings for some hosts, and forget all others' tries."""
        now, request_id = tx.now.timestamp(), generate_request_id()
        # The load has lasted for a whole window, so it needs no more delay.
        since = dict.fromkeys(hosts, now - self._options.delay - 1)
        for name, tried in tx.state.found(_REBALANCE).items():
            expired = now >= tried["at"] + self._load_options.window
            if name in hosts and not expired:
                since[name] = tried["since"]
            else:
                tx.change.findings[_REBALANCE, name] = None
        return {
            name: {"since": since[name], "request_id": request_id}
            for name in hosts
        }

    def _rebalance(self) -> MoveRequest:
        return MoveRequest(
            Purpose.REBALANCE,
            MoveOptions(self._options.moves_per_host),
            goal=RebalanceGoal.REAL_LOAD,
            max_moves=self._load_options.max_moves,
        )

    def _automations(
        self, state: RegionState, cloud: Cloud
    ) -> list[_Automation]:
        def hosts(wanted: str) -> dict[Name, Doc]:
            return {
                name: finding
                for name, finding in state.found(rule_monitor.HOSTS).items()
                if finding["state"] == wanted and _in_use(cloud, name[0])
            }

        bent = undraining.still_bent(cloud, drain_records.bent_for(state))
        found = state.found(rule_monitor.RULES).items()
        rules = {name: each for name, each in found if name not in bent}
        vanished = self._recreation.findings(state, cloud)
        return [
            _Automation("evacuate", hosts("fenced"), self._plan_moves),
            _Automation(RECREATE, vanished, self._recreation.plan, False),
            _Automation("repair", rules, self._plan_moves),
            _Automation("drain", hosts("disabled"), self._plan_moves),
        ]

    def _plan_moves(
        self, call: KeyedCall, names: Sequence[Name], act: bool
    ) -> Doc:
        if call.automation == "evacuate":
            options = self._move_options(frozenset(host for (host,) in names))
            request = MoveRequest(Purpose.REPAIR, options, rules=())
        elif call.automation == _REBALANCE:
            request = self._rebalance()
        elif call.automation == "repair":
            options = self._move_options()
            rules = tuple(RuleKey(*name) for name in names)
            request = MoveRequest(Purpose.REPAIR, options, rules=rules)
        else:
            hosts = tuple(host for (host,) in names)
            request = MoveRequest(Purpose.DRAIN, self._move_options(), hosts)
        request = dataclasses.replace(request, automation=call.automation)
        deadline = time.monotonic() + self._time_limit
        return self._moves.decide(call, request, deadline, act)

    def _handle(self, automation: _Automation, act: bool) -> None:
        with self._region.transaction() as tx:
            due = self._due(tx, automation, act)
            due = due if automation.together else due[:1]
            allowed = due and self._within_rate(tx, automation, due)
            # Recorded first, so that a crash or an error in planning counts as
            # a try.
            for name in due if allowed else ():
                self._note_try(tx, automation, name, act)
        if not allowed:
            return
        request_id = automation.findings[due[0]]["request_id"]
        # For the log's lines.
        RequestContext(request_id=request_id)
        call = KeyedCall(
            NO_PROJECT,
            str(uuid.uuid4()),
            None,
            request_id,
            automation=automation.name,
        )
        try:
            doc = automation.plan(call, due, act)
        except BayplanError as error:
            known = isinstance(error, Unavailable | Conflict | InvalidInput)
            LOG.warning(
                "The automation %s made no plan: %s",
                automation.name,
                error,
                exc_info=not known,
            )
            return
        if not act and doc["outcome"] == "planned":
            with self._region.transaction() as tx:
                for name in due:
                    tried = tx.state.found(automation.name)[name]
                    proposed = tried | {"proposed": True}
                    tx.change.findings[automation.name, name] = proposed

    def _due(
        self, tx: Transaction, automation: _Automation, act: bool
    ) -> list[Name]:
        now, tries = tx.now.timestamp(), tx.state.found(automation.name)
        busy = self._in_runs(tx.state)

        def due(name: Name, finding: Doc) -> bool:
            tried, since = tries.get(name), finding["since"]
            if name in busy:
                return False
            if not tried or (tried["since"], tried["act"]) != (since, act):
                return True
            wait = min(_FIRST_RETRY * 2 ** (tried["tries"] - 1), _LAST_RETRY)
            return not tried.get("proposed") and now >= tried["at"] + wait

        found = {n: t for n, t in automation.findings.items() if due(n, t)}
        delay = self._options.delay
        ripe = [n for n, t in found.items() if now >= t["since"] + delay]
        return sorted(found if ripe and automation.together else ripe)

    def _in_runs(self, state: RegionState) -> set[Name]:
        """Return the hosts and rules that a run is already handling."""
        names: set[Name] = set()
        for run in state.runs.values():
            if run.campaign:
                names.update((host,) for host in run.campaign.disabled)
            elif request := run.move_request:
                hosts = *(request.hosts or ()), *(request.options.fenced or ())
                names.update([(host,) for host in hosts], request.rules or ())
            if run.move_request:
                names.update(run.move_request.options.bend)
        return names

    def _note_try(
        self, tx: Transaction, automation: _Automation, name: Name, act: bool
    ) -> None:
        since = automation.findings[name]["since"]
        last = tx.state.found(automation.name).get(name, {})
        tries = last["tries"] if last.get("since") == since else 0
        tx.change.findings[automation.name, name] = {
            "since": since,
            "act": act,
            "at": tx.now.timestamp(),
            "tries": min(tries + 1, 32),
        }

    def _within_rate(
        self, tx: Transaction, automation: _Automation, due: Sequence[Name]
    ) -> bool:
        name, now = (automation.name,), tx.now.timestamp()
        pace = tx.state.found(_PACE).get(name, {"plans": [], "told": False})
        recent = [at for at in pace["plans"] if at > now - _HOUR]
        limit = self._options[f"{automation.name}_per_hour"]
        if len(recent) < limit:
            plans = [*recent, now]
            tx.change.findings[_PACE, name] = {"plans": plans, "told": False}
            return True
        if not pace["told"]:
            tx.change.findings[_PACE, name] = pace | {"told": True}
            request_id = automation.findings[due[0]]["request_id"]
            tx.events.automation_limited(request_id, automation.name, limit)
        return False

    def _check_mass_failure(self, tx: Transaction, cloud: Cloud) -> bool:
        """Pause if many hosts fail at once: the cause may be elsewhere."""
        now = tx.now.timestamp()
        found = tx.state.found(rule_monitor.HOSTS)
        runs = tx.state.runs.values()
        planned = {h for r in runs if r.campaign for h in r.campaign.disabled}
        failed = [
            finding
            for (name,), finding in sorted(found.items())
            if finding["state"] in ("down", "fenced")
            and name not in planned
            # A finding may be older than its host's return.
            and name in cloud.fleet
            and cloud.fleet[name].state is HostState.DOWN
            and (finding["since"] > now - _HOUR or _in_use(cloud, name))
        ]
        share = self._options.max_failed_share * len(cloud.fleet)
        most = max(1, min(self._options.max_failed_hosts, share))
        alarmed = len(failed) > most
        if alarmed != bool(tx.state.found(_ALARM)):
            alarm = {"since": now} if alarmed else None
            tx.change.findings[_ALARM, ()] = alarm
            hosts = [finding["host"] for finding in failed]
            tx.events.mass_failure(alarmed, hosts)
        return alarmed

    def _move_options(
        self, fenced: frozenset[str] = frozenset()
    ) -> MoveOptions:
        options = self._options
        return MoveOptions(
            options.moves_per_host, options.allow_downtime, fenced=fenced
        )


def _in_use(cloud: Cloud, host: str) -> bool:
    """Say whether a host has servers, not counting those evacuated from it."""
    return any(
        cloud.servers[k].host == host for k in cloud.residents.get(host, ())
    )
