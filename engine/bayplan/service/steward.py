"""The automations. Each is off, or proposes a plan, or carries it out."""

import enum
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log

from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.errand import NO_PROJECT, Errand
from bayplan.model.errors import (
    BayplanError,
    Conflict,
    InvalidInput,
    Unavailable,
)
from bayplan.model.moves import Purpose, RuleKey, Terms
from bayplan.service import sentry
from bayplan.service.committer import Ticket
from bayplan.service.mover import Mover
from bayplan.service.recorder import Recorder
from bayplan.service.reviver import RECREATE, Reviver
from bayplan.store.records import Change, Name
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# The kinds of finding that it keeps, beside one for each automation.
_PACE = "pace"
_ALARM = "alarm"
_HOUR = 3600.0
# Seconds before a trouble that is still there gets another plan. They double.
_FIRST_RETRY = 300.0
_LAST_RETRY = 24 * _HOUR


class Mode(enum.StrEnum):
    OFF = "off"
    PROPOSE = "propose"
    ACT = "act"


class _Automation(NamedTuple):
    name: str
    # Findings, each with its `since` and `request_id`.
    troubles: Mapping[Name, Doc]
    # Makes one plan, and returns its document.
    plan: Callable[[Ticket, Sequence[Name], bool], Doc]
    # Whether one plan sees to all that is due.
    together: bool = True


class Steward:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        recorder: Recorder,
        tracker: Tracker,
        mover: Mover,
        reviver: Reviver,
    ) -> None:
        self._options, self._time_limit = (
            conf.automation,
            conf.planning.time_limit,
        )
        self._recorder, self._books = recorder, recorder.books
        self._tracker, self._mover, self._reviver = tracker, mover, reviver

    def tend(self) -> None:
        if self._tracker.stale:
            return
        with self._books.locked() as change:
            cloud = self._tracker.snapshot()
            alarmed = self._sound_alarm(change, cloud)
            automations = self._automations(cloud)
            for each in automations:
                for name in (
                    self._books.found(each.name).keys() - each.troubles.keys()
                ):
                    change.findings[each.name, name] = None
            if change.findings:
                self._books.commit(change)
        for each in automations:
            if (mode := Mode(self._options[each.name])) is not Mode.OFF:
                self._see_to(each, mode is Mode.ACT and not alarmed)

    def _automations(self, cloud: Cloud) -> list[_Automation]:
        def hosts(state: str) -> dict[Name, Doc]:
            return {
                name: finding
                for name, finding in self._books.found(sentry.HOSTS).items()
                if finding["state"] == state and _in_use(cloud, name[0])
            }

        rules = dict(self._books.found(sentry.RULES))
        return [
            _Automation("evacuate", hosts("fenced"), self._evacuate),
            _Automation(
                RECREATE,
                self._reviver.troubles(cloud),
                self._reviver.plan,
                False,
            ),
            _Automation("repair", rules, self._repair),
            _Automation("drain", hosts("disabled"), self._drain),
        ]

    def _evacuate(
        self, ticket: Ticket, names: Sequence[Name], act: bool
    ) -> Doc:
        terms = self._terms(frozenset(name for (name,) in names))
        errand = Errand(Purpose.REPAIR, terms, rules=(), automation="evacuate")
        return self._mover.decide(ticket, errand, self._deadline(), act)

    def _repair(self, ticket: Ticket, names: Sequence[Name], act: bool) -> Doc:
        rules = tuple(RuleKey(*name) for name in names)
        errand = Errand(
            Purpose.REPAIR, self._terms(), rules=rules, automation="repair"
        )
        return self._mover.decide(ticket, errand, self._deadline(), act)

    def _drain(self, ticket: Ticket, names: Sequence[Name], act: bool) -> Doc:
        hosts = tuple(name for (name,) in names)
        errand = Errand(
            Purpose.DRAIN, self._terms(), hosts, automation="drain"
        )
        return self._mover.decide(ticket, errand, self._deadline(), act)

    def _see_to(self, automation: _Automation, act: bool) -> None:
        with self._books.locked() as change:
            due = self._due(automation, act)
            due = due if automation.together else due[:1]
            allowed = due and self._within_rate(change, automation, due)
            # First, so that a crash or a fault in planning counts as a try.
            for name in due if allowed else ():
                self._note_try(change, automation, name, act)
            if change.findings:
                self._books.commit(change)
        if not allowed:
            return
        request_id = automation.troubles[due[0]]["request_id"]
        # For the log's lines.
        RequestContext(request_id=request_id)
        ticket = Ticket(
            NO_PROJECT,
            str(uuid.uuid4()),
            None,
            request_id,
            automation=automation.name,
        )
        try:
            doc = automation.plan(ticket, due, act)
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
            with self._books.locked() as change:
                for name in due:
                    tried = self._books.found(automation.name)[name]
                    change.findings[automation.name, name] = tried | {
                        "proposed": True
                    }
                self._books.commit(change)

    def _due(self, automation: _Automation, act: bool) -> list[Name]:
        now, tries = self._now(), self._books.found(automation.name)
        busy = self._in_hand()

        def due(name: Name, trouble: Doc) -> bool:
            tried = tries.get(name)
            if name in busy:
                return False
            if not tried or (tried["since"], tried["act"]) != (
                trouble["since"],
                act,
            ):
                return True
            wait = min(_FIRST_RETRY * 2 ** (tried["tries"] - 1), _LAST_RETRY)
            return not tried.get("proposed") and now >= tried["at"] + wait

        found = {n: t for n, t in automation.troubles.items() if due(n, t)}
        ripe = [
            n
            for n, t in found.items()
            if now >= t["since"] + self._options.delay
        ]
        return sorted(found if ripe and automation.together else ripe)

    def _in_hand(self) -> set[Name]:
        """Return the hosts and rules that a running plan is seeing to."""
        names: set[Name] = set()
        for errand in filter(
            None, (r.errand for r in self._books.runs.values())
        ):
            hosts = (*(errand.hosts or ()), *(errand.terms.fenced or ()))
            names.update([(host,) for host in hosts], errand.rules or ())
        return names

    def _note_try(
        self, change: Change, automation: _Automation, name: Name, act: bool
    ) -> None:
        since = automation.troubles[name]["since"]
        last = self._books.found(automation.name).get(name, {})
        tries = last["tries"] if last.get("since") == since else 0
        change.findings[automation.name, name] = {
            "since": since,
            "act": act,
            "at": self._now(),
            "tries": min(tries + 1, 32),
        }

    def _within_rate(
        self, change: Change, automation: _Automation, due: Sequence[Name]
    ) -> bool:
        name, now = (automation.name,), self._now()
        pace = self._books.found(_PACE).get(name, {"plans": [], "told": False})
        recent = [at for at in pace["plans"] if at > now - _HOUR]
        limit = self._options[f"{automation.name}_per_hour"]
        if len(recent) < limit:
            change.findings[_PACE, name] = {
                "plans": [*recent, now],
                "told": False,
            }
            return True
        if not pace["told"]:
            change.findings[_PACE, name] = pace | {"told": True}
            request_id = automation.troubles[due[0]]["request_id"]
            self._recorder.announcer.automation_limited(
                change, request_id, automation.name, limit
            )
        return False

    def _sound_alarm(self, change: Change, cloud: Cloud) -> bool:
        """When many hosts fail at once, the fault is likely not theirs."""
        now = self._now()
        failed = [
            finding
            for (name,), finding in sorted(
                self._books.found(sentry.HOSTS).items()
            )
            if finding["state"] in ("down", "fenced")
            and (finding["since"] > now - _HOUR or _in_use(cloud, name))
        ]
        share = self._options.max_failed_share * len(cloud.fleet)
        alarmed = len(failed) > max(
            1, min(self._options.max_failed_hosts, share)
        )
        if alarmed != bool(self._books.found(_ALARM)):
            change.findings[_ALARM, ()] = {"since": now} if alarmed else None
            hosts = [finding["host"] for finding in failed]
            self._recorder.announcer.mass_failure(change, alarmed, hosts)
        return alarmed

    def _terms(self, fenced: frozenset[str] = frozenset()) -> Terms:
        options = self._options
        return Terms(
            options.moves_per_host, options.allow_downtime, fenced=fenced
        )

    def _deadline(self) -> float:
        return time.monotonic() + float(self._time_limit)

    def _now(self) -> float:
        return self._recorder.now().timestamp()


def _in_use(cloud: Cloud, host: str) -> bool:
    """An evacuated server still takes room on the host that it has left."""
    return any(
        cloud.servers[k].host == host for k in cloud.residents.get(host, ())
    )
