"""A rollback: the steps that were tried, inverted, with the graph reversed.

It passes through the same states as the plan did, so it is as safe, except
that Nova chooses cells and devices afresh: see `planner.rollback_replay`.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from bayplan.executor.driver_api import FOUND, NO_ROOM, TO_RESTORE
from bayplan.executor.journal import Journal
from bayplan.model.attachments import Kind, of_kind
from bayplan.model.deployment import RunState
from bayplan.model.moves import Move
from bayplan.model.project_resources import NOTHING, MemberResources, Port
from bayplan.model.run import JournalEntry, Run, StepStatus
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step

_TRIED = (StepStatus.DONE, StepStatus.FAILED)
_OPPOSITES = {
    Action.MIGRATE: Action.MIGRATE,
    Action.RESIZE: Action.REVERT,
    Action.REBUILD: Action.REBUILD,
    Action.UPDATE: Action.UPDATE,
    Action.START: Action.STOP,
    Action.STOP: Action.START,
    Action.ADOPT: Action.DISOWN,
    Action.ATTACH: Action.DETACH,
    Action.DETACH: Action.ATTACH,
    Action.JOIN: Action.LEAVE,
    Action.LEAVE: Action.JOIN,
    Action.RESERVE_ADDRESS: Action.RELEASE_ADDRESS,
    # By now it may hold data.
    Action.PROVIDE_VOLUME: Action.KEEP_VOLUME,
}
_PASSIVE = (Action.DRAIN, Action.CHECK, Action.WAIT)
_PROVIDING = (Action.PROVIDE_VOLUME, Action.ATTACH)
_STOPS = (Action.DELETE, Action.REVERT, Action.REBUILD, Action.STOP)
_STARTS = (Action.CREATE, Action.REVERT, Action.REBUILD, Action.START)


def steps(run: Run, journal: Journal) -> list[JournalEntry]:
    """Return the undo steps, except those that an earlier rollback did."""
    entries = journal.entries
    tried = list(filter(_to_undo, entries.values()))
    inverter = _Inverter(run, journal)
    found: list[JournalEntry] = []
    # By step: the steps that undo all which came after it.
    later: dict[int, set[int]] = {}
    first = max(entries, default=0) + 1
    for entry in reversed(tried):
        after = later.pop(entry.step.id, set())
        chain = list(inverter.chain(entry))
        if len(after) > 1 and not chain:
            chain = [Step(0, Action.WAIT, None, None, (), "rollback")]
        for step in chain:
            number, links = first + len(found), tuple(sorted(after))
            step = dataclasses.replace(step, id=number, after=links)
            notes = {TO_RESTORE: _found(entry)}
            found.append(JournalEntry(step, undoes=entry.step.id, notes=notes))
            after = {number}
        for earlier in [entry.undoes] if entry.undoes else entry.step.after:
            later.setdefault(earlier, set()).update(after)
    return found


def reconsidered(journal: Journal) -> list[JournalEntry]:
    """Clear the deletes that an earlier rollback found no room to undo."""
    return [
        dataclasses.replace(
            each, notes={k: v for k, v in each.notes.items() if k != NO_ROOM}
        )
        for each in journal.having(StepStatus.DONE)
        if each.step.action is Action.DELETE and NO_ROOM in each.notes
    ]


def remains(run: Run, journal: Journal) -> tuple[str, ...]:
    """Say what a rollback that has ended did not put back."""
    entries, inverter = journal.entries, _Inverter(run, journal)
    undoing = [e for e in entries.values() if e.step.id >= run.first_step]
    lines = [
        f"{_server_label(entry.step)}: "
        + _why_not_undone(entry, entries[entry.undoes].step)
        for entry in undoing
        if entry.undoes
        and entry.status is not StepStatus.DONE
        and entry.step.action not in (Action.WAIT, Action.DRAIN)
        and (entry.error or entry.step.action is not Action.CHECK)
    ]
    for entry in entries.values():
        if not entry.undoes and (loss := inverter.loss(entry)):
            lines.append(f"{entry.step.server}: {loss}")
    return tuple(dict.fromkeys(lines))


def written(journal: Journal) -> frozenset[str]:
    """Return the servers whose root disks a run has made or erased."""
    return frozenset(
        entry.server
        for entry in journal.entries.values()
        if entry.server
        and entry.started_at
        and entry.step.action in (Action.CREATE, Action.REBUILD)
    )


def added(journal: Journal) -> frozenset[str]:
    """Return the servers that a run has made, and that replace no other."""
    made = {
        entry.server: entry.step.server
        for entry in journal.having(StepStatus.DONE)
        if entry.server and entry.step.action is Action.CREATE
    }
    steps = (entry.step for entry in journal.entries.values())
    older = {s.server for s in steps if s.key and s.key not in made}
    return frozenset(key for key in made if made[key] not in older)


def released(journal: Journal) -> tuple[Port, ...]:
    return tuple(
        port
        for entry in journal.having(StepStatus.DONE)
        if entry.step.action is Action.RELEASE_ADDRESS and not entry.undoes
        for port in entry.step.member_resources.ports
    )


def original_of(journal: Journal, entry: JournalEntry) -> str | None:
    """Return the server that is to take over from the one a step undoes.

    There is none unless that is a replacement which has not failed its check.
    """
    own = [
        each
        for each in journal.entries.values()
        if each.step.server == entry.step.server and not each.undoes
    ]

    def servers(action: Action, status: StepStatus) -> set[str | None]:
        matching = (each for each in own if each.step.action is action)
        return {each.server for each in matching if each.status is status}

    made = servers(Action.CREATE, StepStatus.DONE)
    if entry.server not in made - servers(Action.CHECK, StepStatus.FAILED):
        return None
    deleting = {e.step.key for e in own if e.step.action is Action.DELETE}
    left = deleting - made - servers(Action.DELETE, StepStatus.DONE)
    return min(filter(None, left), default=None)


def _server_label(step: Step) -> str | None:
    """Hide the name of a moved server, which may be another project's."""
    return "another server" if isinstance(step, Move) else step.server


def _to_undo(entry: JournalEntry) -> bool:
    if not entry.undoes:
        return entry.status in _TRIED
    # An earlier rollback's failed create may have left a server.
    failed = entry.status is StepStatus.FAILED
    return failed and entry.step.action is Action.CREATE


def _why_not_undone(entry: JournalEntry, forward: Step) -> str:
    if entry.step.action is Action.CHECK:
        return f"it is back, but not healthy: {entry.error}"
    why = entry.error or "a step that had to come first failed"
    return f"the {forward.action} was not undone: {why}"


def _is_cold(step: Step) -> bool:
    return step.action is Action.MIGRATE and step.cold


def _found(entry: JournalEntry) -> Mapping[str, Any]:
    found: Mapping[str, Any] = entry.notes.get(FOUND, {})
    return found


class _Inverter:
    def __init__(self, run: Run, journal: Journal) -> None:
        self._run = run
        done = journal.having(StepStatus.DONE)
        forward = [entry for entry in done if not entry.undoes]
        creates = [e for e in forward if e.step.action is Action.CREATE]
        deletes = [e for e in forward if e.step.action is Action.DELETE]
        self._made = {entry.server for entry in creates}
        self._gone = {entry.server for entry in deletes}
        # Originals that cannot be made again.
        self._lost = {e.server for e in deletes if not self._can_remake(e)}
        self._lost -= self._made
        failed = journal.having(StepStatus.FAILED)
        self._staying = self._find_staying(journal, forward, failed)
        # Members whose running guests may have mounted a disk by now.
        self._mounted = {
            e.step.server
            for e in (*done, *failed)
            if e.step.action is Action.ATTACH
            and not (e.undoes or e.step.reversible)
        }
        self._with_volumes = {
            e.step.server
            for e in forward
            if e.step.action in (Action.DELETE, Action.DETACH)
            and (
                e.step.member_resources.volume
                or of_kind(e.step.attachments, Kind.VOLUME)
            )
        }
        self._erased = {
            entry.undoes or entry.step.id
            for entry in (*done, *failed)
            if _found(entry).get("erased")
        }
        # What an earlier rollback has put back.
        self._undone = {
            e.undoes for e in done if e.step.action not in _PASSIVE
        }
        self._remade = {
            entry.undoes: entry.server
            for entry in done
            if entry.step.action is Action.CREATE
        }

    def chain(self, entry: JournalEntry) -> Iterator[Step]:
        step = None if entry.step.id in self._undone else self._inverse(entry)
        if step is None:
            return
        template = dataclasses.replace(
            step,
            takes=None,
            frees=None,
            kept=None,
            keeps=False,
            reversible=True,
            cold=False,
            member_resources=NOTHING,
            attachments=(),
        )
        done, was = entry.status is StepStatus.DONE, step.was
        running = done and was and was.state is RunState.STARTED
        stops = step.action in _STOPS or _is_cold(step)
        drains = stops and not self._run.options.skip_drain
        if drains and running:
            yield dataclasses.replace(template, action=Action.DRAIN, spec=was)
        yield step
        spec = step.spec
        starts = step.action in _STARTS or _is_cold(step)
        if starts and spec and spec.state is RunState.STARTED:
            yield dataclasses.replace(template, action=Action.CHECK)

    def loss(self, entry: JournalEntry) -> str | None:
        step = entry.step
        if entry.server in self._made:
            return None
        if step.id in self._erased:
            return "the rebuild erased its root disk"
        if entry.status is not StepStatus.DONE:
            if _found(entry).get("harmed"):
                return f"the delete of {entry.server} failed partway"
            return None
        if step.action is Action.DELETE:
            outcome = self._outcome(entry)
            return f"the server {entry.server} was deleted{outcome}"
        if step.action is Action.PURGE:
            return "its kept addresses and root volume were removed"
        if volume := step.member_resources.volume:
            provides = step.action is Action.PROVIDE_VOLUME
            if provides and step.server in self._mounted:
                return "it keeps its new disk, which its guest may be using"
            if step.action is Action.GROW_VOLUME:
                return f"its disk has grown to {volume.size_gb:,} GB"
            if provides and not volume.id and step.server not in self._staying:
                return "its new volume is kept, as an orphan"
        if step.action is Action.UPDATE and not step.reversible:
            return "it lost its address on a network that it left"
        return None

    def _find_staying(
        self,
        journal: Journal,
        forward: list[JournalEntry],
        failed: list[JournalEntry],
    ) -> dict[str | None, str | None]:
        """Return the replacements to keep, as their originals are lost."""
        steps = [entry.step for entry in journal.entries.values()]
        without_server = {s.server for s in steps if s.key in self._lost} - {
            s.server
            for s in steps
            if s.key and s.key not in self._lost and s.key not in self._made
        }
        unhealthy = {e.server for e in failed if e.step.action is Action.CHECK}
        return {
            e.step.server: e.server
            for e in forward
            if e.step.action is Action.CREATE
            and e.step.server in without_server
            and e.server not in unhealthy
            and e.server not in self._gone
        }

    def _outcome(self, entry: JournalEntry) -> str:
        delete = entry.step
        if remade := self._remade.get(delete.id):
            disks = "empty disks"
            if _found(entry).get("root") or (
                delete.keeps and delete.was and delete.was.boot_from_volume
            ):
                disks = "its volumes"
            elif delete.keeps or delete.server in self._with_volumes:
                disks = "its volumes and an empty root disk"
            return f", and is made anew as {remade}, with {disks}"
        why = " and cannot be made again"
        if no_room := NO_ROOM in entry.notes:
            why += " for lack of NUMA cells or devices"
        if kept := self._staying.get(delete.server):
            return f"{why}, so {kept} stays in its place"
        return why if no_room else ""

    def _inverse(self, entry: JournalEntry) -> Step | None:
        step, server = entry.step, entry.server
        staying = self._staying.get(step.server)
        if server and (server in self._lost or server == staying):
            return None
        if step.action in ON_MEMBER_RESOURCES and step.server in self._staying:
            return None
        if step.action is Action.ATTACH and not step.member_resources:
            # It only gave back what its owner had attached.
            return None
        if step.server in self._mounted and step.action in _PROVIDING:
            if not (ports := step.member_resources.ports):
                return None
            step = dataclasses.replace(
                step, member_resources=MemberResources(ports)
            )
        if step.action is Action.REBUILD and not _found(entry):
            # Nova was never asked, and to undo it would only erase the disk.
            return None
        fields: dict[str, Any] = {
            "reason": f"undoes step {step.id}",
            "was": step.spec,
            "spec": step.was,
            "takes": step.frees,
            "frees": step.takes,
            "final": False,
            # What was deleted is made again first, under another UUID.
            "key": None if server in self._gone else server,
        }
        if step.action is Action.CREATE:
            if server and server in self._gone:
                return None
            fields |= {"action": Action.DELETE, "keeps": step.kept is not None}
        elif server in self._made and (
            not (step.takes or step.action is Action.JOIN)
            or server in self._gone
        ):
            # It will be deleted, so only its moves and its joining of load
            # balancers need undoing.
            return None
        if step.action is Action.DELETE:
            if not self._can_remake(entry):
                return None
            fields.update(action=Action.CREATE, keeps=False, kept=entry.kept)
        elif step.action is Action.JOIN and step.was:
            # It only brought a balancer's own list up to date.
            return None
        elif step.action in _OPPOSITES:
            fields["action"] = _OPPOSITES[step.action]
            if step.source:
                fields |= {"host": step.source, "source": step.host}
        elif step.action is not Action.CREATE:
            return None
        return dataclasses.replace(step, **fields)

    def _can_remake(self, entry: JournalEntry) -> bool:
        step, texts = entry.step, self._run.deployment.user_data
        return (
            entry.status is StepStatus.DONE
            and NO_ROOM not in entry.notes
            and step.frees is not None
            and step.was is not None
            and step.was.image is not None
            and step.was.user_data_sha256 in (None, *texts)
        )
