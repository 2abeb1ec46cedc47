"""Plans Heat's operations, holds their room, and follows them to their end."""

import dataclasses
import datetime
import functools
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.model import berths
from bayplan.model.berths import Berth, StackRecord, Templates
from bayplan.model.cloud import Cloud
from bayplan.model.plan import Plan
from bayplan.model.stack import Stack
from bayplan.model.step import Action
from bayplan.planner.stacks import preview
from bayplan.planner.stacks.operation import Placed
from bayplan.service import stack_records, templates
from bayplan.service.adviser import Adviser
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.service.stack_records import Census
from bayplan.service.stack_search import Found, StackSearch, Subject
from bayplan.store.records import Change, HoldRecord, HoldState
from bayplan.tracker.tracker import Tracker

# How many superseded operations are remembered, so that their ends do nothing.
_TRAVERSALS = 8


class Asking(NamedTuple):
    """An operation that Heat is about to begin."""

    subject: Subject
    traversal: str
    ttl: float
    deadline: float
    # Put the template on record even if it does not fit, as for a rollback.
    insist: bool = False


class Stacks:
    def __init__(
        self,
        committer: Committer,
        recorder: Recorder,
        adviser: Adviser,
        tracker: Tracker,
    ) -> None:
        self._committer, self._adviser = committer, adviser
        self._books, self._tracker = recorder.books, tracker
        self._announcer, self._now = recorder.announcer, recorder.now

    def preview(
        self,
        project: str,
        name: str,
        bundle: Doc,
        previous: Doc | None,
        deadline: float,
    ) -> Plan:
        """Plan against the stack of this name if it is on record."""
        key, book = berths.key_of(project, name), self._books.stacks
        if record := book.get(key):
            census = Census({**record.templates.groups, **record.current})
            subject = Subject(record.id, key, bundle, None, census)
            search = StackSearch(self._adviser, book, subject, deadline)
            return _described(search.answer())
        self._adviser.require_fresh()
        budget = self._adviser.budget(deadline, project)
        before = None
        if previous is not None:
            before = templates.read(previous, (), budget)
        return preview.plan(
            self._adviser.view_for(project).cloud,
            project,
            name,
            templates.read(bundle, (), budget),
            before,
            budget,
            book.setting(project),
        )

    def reserve(self, ticket: Ticket, asking: Asking) -> Doc:
        with self._committer.earlier_answer(ticket) as plan_id:
            if plan_id and (doc := self._books.store.plan(plan_id)):
                return doc
            book, deadline = self._books.stacks, asking.deadline
            admit = functools.partial(
                self._committer.admit, ticket, asking.subject.key
            )
            admit()
            search = StackSearch(self._adviser, book, asking.subject, deadline)
            return self._committer.conclude(
                search.answer(),
                search.recheck,
                search.reconsider,
                deadline,
                functools.partial(self._commit, ticket, asking, search),
                admit,
            )

    def end(
        self,
        stack_id: str,
        traversal: str,
        census: Census,
        complete: bool,
        deleted: bool,
    ) -> None:
        """Give back what an operation has not used. It is safe to repeat."""
        with self._books.locked() as change:
            record = self._books.stacks.by_id(stack_id)
            if record is None or traversal in record.traversals[:-1]:
                return
            self._announce(change, record, HoldState.RELEASED)
            if deleted and complete:
                change.stacks[record.key] = None
            else:
                change.stacks[record.key] = stack_records.ended(
                    record, census, complete
                )
            self._books.commit(change)
            self.enrol()

    def settle(self, synced: bool = False) -> None:
        """End berths that are taken or late, and forget deleted servers.

        Just after a sync, also those whose deletion nobody told of.
        """
        with self._books.locked() as change:
            self.enrol()
            if not (records := list(self._books.stacks)):
                return
            cloud = self._tracker.snapshot()
            # Nova leaves out a down cell's servers, but Placement does not.
            placed = (
                set[str]().union(*cloud.allocations.values())
                if synced
                else None
            )
            for record in records:
                there = cloud.members.get(record.key, ())
                if synced or record.berths or len(there) < len(record.servers):
                    self._settle(change, cloud, record, placed)
            if change.stacks:
                self._books.commit(change)
                self.enrol()

    def enrol(self) -> None:
        """Tell the tracker whose the servers are. Use it under the lock."""
        book = self._books.stacks
        while book.unenrolled:
            key = book.unenrolled.pop()
            self._tracker.enrol(key, book.members(key))

    def _commit(
        self,
        ticket: Ticket,
        asking: Asking,
        search: StackSearch,
        change: Change,
        found: Found,
    ) -> Doc:
        subject, (operation, berthing) = asking.subject, found.placed
        before, plan = self._books.stacks.by_id(subject.id), _described(found)
        end = self._now().replace(microsecond=0) + datetime.timedelta(
            seconds=asking.ttl
        )
        receipt = {"id": subject.id, "expires_at": hold_format.write_time(end)}
        doc = self._committer.record(
            change, ticket, plan, hold=receipt if berthing.slots else None
        )
        if (
            found.fits
            or asking.insist
            or (plan.doubt and not _has_rules(operation.wanted))
        ):
            if before:
                self._announce(change, before, HoldState.RELEASED)
            earlier = before.traversals if before else ()
            groups = search.situation(operation).nova_groups
            record = StackRecord(
                subject.id,
                subject.key,
                Templates(operation.wanted, operation.built, groups),
                ticket.request_id,
                (*earlier[-_TRAVERSALS:], asking.traversal),
                {uuid: path for path, uuid in operation.servers.items()},
                dict(stack_records.under_way(before, operation))
                | _berths(found.placed, found.view.cloud, end),
            )
            if berthing.slots:
                hold = self._books.stacks.hold_of(record)
                self._committer.allow(ticket, found.view.cloud, hold)
            change.stacks[subject.key] = record
            self._announce(change, record, HoldState.ACTIVE)
        self._books.commit(change)
        self.enrol()
        return doc

    def _settle(
        self,
        change: Change,
        cloud: Cloud,
        record: StackRecord,
        placed: set[str] | None,
    ) -> None:
        now, coming = self._now(), {b.server for b in record.berths.values()}
        gone = {
            uuid
            for uuid in record.servers
            if uuid not in cloud.servers
            and (
                self._tracker.saw_deletion_of(uuid)
                or (
                    placed is not None
                    and uuid not in placed
                    and uuid not in coming
                )
            )
        }
        if placed is not None and not (
            record.servers.keys() - gone
            or record.berths
            or record.templates.wanted.patterns
        ):
            # Its next update, if it has one, brings all that was on record.
            change.stacks[record.key] = None
            return
        late = {
            p
            for p, b in record.berths.items()
            if b.expires_at and b.expires_at <= now
        }
        left = {
            path: each
            for path, each in record.berths.items()
            if path not in late
            and each.server not in gone
            and not stack_records.taken(cloud, each)
        }
        if len(left) == len(record.berths) and not gone:
            return
        if not left:
            state = HoldState.EXPIRED if late else HoldState.FILLED
            self._announce(change, record, state)
        servers = {
            u: path for u, path in record.servers.items() if u not in gone
        }
        change.stacks[record.key] = dataclasses.replace(
            record, servers=servers, berths=left
        )

    def _announce(
        self, change: Change, record: StackRecord, state: HoldState
    ) -> None:
        if record.berths:
            hold = self._books.stacks.hold_of(record)
            if state is HoldState.FILLED:
                hold = dataclasses.replace(hold, slots=())
            told = HoldRecord(hold, record.request_id, frozenset(), state)
            self._announcer.hold_changed(change, told, record.request_id)


def _described(found: Found) -> Plan:
    return preview.described(found.view.cloud, found.placed)


def _berths(
    placed: Placed, cloud: Cloud, end: datetime.datetime
) -> dict[str, Berth]:
    slots, found = placed.berthing.slots, {}
    for place in placed.operation.places():
        if slot := slots.get(path := place.spec.path):
            server = cloud.servers.get(place.server or "")
            if server and place.arrival is Action.RESIZE:
                found[path] = Berth(slot, server.key, server.host, end)
            else:
                found[path] = Berth(slot, expires_at=end)
    return found


def _has_rules(stack: Stack) -> bool:
    servers = (*stack.servers, *stack.patterns)
    return bool(stack.rules) or any(server.rules for server in servers)
