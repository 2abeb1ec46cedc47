"""What a campaign's journal says of its hosts, and the steps of a wave."""

import dataclasses
import datetime
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.executor.driver_api import COHORT, DISABLED_IT, FOUND
from bayplan.executor.journal import Journal
from bayplan.executor.move_journal import REJECTED
from bayplan.model.moves import MovePlan
from bayplan.model.run import DEADLINE, JournalEntry, StepStatus
from bayplan.model.step import Action, Step

# These two are under a maintain step's FOUND, which a resume keeps: that it
# has given its notice, and the servers that were planned to stay, stopped.
_ANNOUNCED = "announced"
_STAYING = "staying"
# The note on a maintain step whose host somebody has enabled or removed.
TAKEN_BACK = "taken_back"


class Hosts(NamedTuple):
    # Those that the run has disabled, and not enabled again.
    disabled: frozenset[str]
    # Those that it has handed to the operator, and not seen return.
    begun: frozenset[str]
    # Those whose maintenance has been acknowledged as a success.
    maintained: frozenset[str]

    @property
    def done(self) -> frozenset[str]:
        return self.maintained - self.begun

    @property
    def untouched(self) -> frozenset[str]:
        """Those that can be enabled without a question."""
        return self.disabled - self.begun


def hosts(journal: Journal) -> Hosts:
    disabled, begun, maintained = set[str](), set[str](), set[str]()
    for entry in journal.entries.values():
        action, host = entry.step.action, entry.step.host or ""
        done = entry.status is StepStatus.DONE
        if TAKEN_BACK in entry.notes and entry.status is StepStatus.FAILED:
            disabled.discard(host)
            begun.discard(host)
        elif action is Action.DISABLE and _has_disabled(entry):
            disabled.add(host)
        elif action is Action.MAINTAIN and _ANNOUNCED in _found(entry):
            begun.add(host)
            maintained.update([host] * done)
        elif action is Action.ENABLE and done:
            disabled.discard(host)
            begun.discard(host)
    return Hosts(*map(frozenset, (disabled, begun, maintained)))


def in_hand(journal: Journal) -> set[str]:
    """Return the hosts whose maintenance is due, under way or has failed."""
    known = hosts(journal)
    open_ = map(journal.having, (StepStatus.PENDING, StepStatus.STARTED))
    steps = (entry.step for entries in open_ for entry in entries)
    due = {step.host or "" for step in steps if step.action is Action.MAINTAIN}
    return due | (known.begun - known.maintained)


def _has_disabled(entry: JournalEntry) -> bool:
    return DISABLED_IT in _found(entry)


def _found(entry: JournalEntry) -> Mapping[str, list[str]]:
    return dict(entry.notes.get(FOUND, {}))


def staying(entry: JournalEntry) -> Collection[str]:
    return _found(entry).get(_STAYING, ())


def announced(
    entry: JournalEntry, deadline: datetime.datetime
) -> dict[str, object]:
    """Return a maintain step's notes as it gives its notice."""
    found = {**_found(entry), _ANNOUNCED: True}
    return {FOUND: found, DEADLINE: deadline.isoformat()}


def first_wave(plan: MovePlan) -> MovePlan:
    """Return what a run carries out of a plan before it plans again."""
    if len(plan.waves) <= 1:
        return plan
    wave = plan.waves[0]
    steps = tuple(step for step in plan.steps if step.id <= wave.last_step)
    return dataclasses.replace(
        plan, steps=steps, waves=(wave,), vacated=wave.hosts
    )


def giving_back(names: Iterable[str], final: bool = False) -> list[Step]:
    why = "its maintenance has not begun"
    return [
        Step(number, Action.ENABLE, None, host, (), why, final=final)
        for number, host in enumerate(sorted(names), 1)
    ]


def wave_steps(planned: Sequence[Step], released: Iterable[str]) -> list[Step]:
    """Enable the hosts that a new plan has put off, and then follow it.

    Every host is awaited after its maintenance, even if it stays disabled.
    """
    steps, planned = giving_back(released), _with_returns(planned)
    if steps and planned:
        gate, after = len(steps) + 1, tuple(step.id for step in steps)
        steps.append(Step(gate, Action.WAIT, None, None, after, "in service"))
        steps += (step.following(gate) for step in planned)
    else:
        steps += planned
    return steps


def _with_returns(planned: Sequence[Step]) -> list[Step]:
    """Make whatever follows a host's maintenance wait for its return."""
    enabled = {step.host for step in planned if step.action is Action.ENABLE}
    steps, ends = list[Step](), dict[int, int]()
    for step in planned:
        after = tuple(ends[each] for each in step.after)
        steps.append(dataclasses.replace(step, id=len(steps) + 1, after=after))
        if step.action is Action.MAINTAIN and step.host not in enabled:
            steps.append(_return(len(steps) + 1, step.host, len(steps)))
        ends[step.id] = len(steps)
    return steps


def _return(number: int, host: str | None, *after: int) -> Step:
    return Step(number, Action.ENABLE, None, host, after, "it is maintained")


def with_staying(
    entries: Sequence[JournalEntry], residents: Mapping[str, Collection[str]]
) -> Iterator[JournalEntry]:
    """Note on each maintain step the servers that no step takes away."""
    leaving = {entry.step.key for entry in entries if entry.step.takes}
    for entry in entries:
        there = residents.get(entry.step.host or "", ())
        if entry.step.action is Action.MAINTAIN and (
            keys := sorted(key for key in there if key not in leaving)
        ):
            entry = dataclasses.replace(entry, notes={FOUND: {_STAYING: keys}})
        yield entry


def in_use_again(journal: Journal) -> set[str]:
    """Return the hosts that a retry of their maintenance found in use."""
    known = hosts(journal)
    last = {
        entry.step.host: entry
        for entry in journal.entries.values()
        if entry.step.action is Action.MAINTAIN and entry.started_at
    }
    retried = known.begun - known.maintained
    return {host for host in retried if REJECTED in last[host].notes}


def unfinished(journal: Journal, names: Iterable[str]) -> list[JournalEntry]:
    """Return new steps for those hosts whose maintenance has begun."""
    known, entries = hosts(journal), list[JournalEntry]()
    last = {
        entry.step.host: entry
        for entry in journal.entries.values()
        if entry.step.action is Action.MAINTAIN
    }
    number = max(journal.entries, default=0)
    for host in sorted(known.begun.intersection(names)):
        after = []
        if host not in known.maintained:
            after.append(number := number + 1)
            step = dataclasses.replace(last[host].step, id=number, after=())
            entries.append(
                JournalEntry(step, notes={FOUND: _found(last[host])})
            )
        entries.append(
            JournalEntry(_return(number := number + 1, host, *after))
        )
    return entries


def stopped(journal: Journal) -> list[Step]:
    """Return the start of each server that is still stopped in place."""
    off, starts = set[str | None](), dict[str | None, Step]()
    for entry in journal.entries.values():
        step = entry.step
        if step.action is Action.STOP and COHORT not in entry.notes:
            off.update([step.key] * bool(entry.started_at))
        elif step.action is Action.START and entry.status is StepStatus.DONE:
            off.discard(step.key)
        elif step.action is Action.START:
            starts[step.key] = step
    return [step for key, step in starts.items() if key in off]
