"""Plans Heat's operations, holds their room, and follows them to their end."""

import dataclasses
import datetime
import time
from collections.abc import Mapping
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.model import berths
from bayplan.model.berths import Berth, StackRecord, Templates
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.plan import Plan
from bayplan.model.stack import Stack
from bayplan.model.step import Action
from bayplan.planner import verify
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import preview
from bayplan.planner.stacks.berthing import Berthing, berth
from bayplan.planner.stacks.posing import Situation, pose
from bayplan.planner.stacks.preview import Operation
from bayplan.service import stack_records, templates
from bayplan.service.adviser import QUOTA_WARNING, Adviser
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.service.stack_records import Census as Census
from bayplan.store.records import Change, HoldRecord, HoldState
from bayplan.tracker.tracker import Tracker

# How many superseded operations are remembered, so that their ends do nothing.
_TRAVERSALS = 8


class Asking(NamedTuple):
    """An operation that Heat is about to begin."""

    id: str
    key: DeploymentKey
    traversal: str
    bundle: Doc
    previous: Doc | None
    census: Census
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
        key, budget = (
            berths.key_of(project, name),
            self._adviser.budget(deadline),
        )
        cloud = self._adviser.view_for(project).cloud
        if (record := self._books.stacks.get(key)) is None:
            before = (
                None
                if previous is None
                else templates.read(previous, (), budget)
            )
            setting = self._books.stacks.setting(project)
            return preview.plan(
                cloud,
                project,
                name,
                templates.read(bundle, (), budget),
                before,
                budget,
                setting,
            )
        census = Census({**record.templates.groups, **record.current})
        operation = self._operation(
            record, bundle, None, census, cloud, budget
        )
        situation = self._situation(key, operation, census, None)
        found = berth(cloud, situation, budget, operation.new_rules())
        return preview.described(cloud, operation, found)

    def reserve(self, ticket: Ticket, asking: Asking) -> Doc:
        with self._committer.earlier_answer(ticket) as plan_id:
            if plan_id and (doc := self._books.store.plan(plan_id)):
                return doc
            return self._reserve(ticket, asking)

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

    def _reserve(self, ticket: Ticket, asking: Asking) -> Doc:
        project, book = asking.key.project, self._books.stacks
        record = book.by_id(asking.id)
        view = self._adviser.view_for(project)
        operation = self._operation(
            record,
            asking.bundle,
            asking.previous,
            asking.census,
            view.cloud,
            self._adviser.budget(asking.deadline),
        )

        def situation() -> Situation:
            return self._situation(
                asking.key, operation, asking.census, book.by_id(asking.id)
            )

        def search(cloud: Cloud, budget: Budget) -> Berthing:
            return berth(cloud, situation(), budget, operation.new_rules())

        found = search(view.cloud, self._adviser.budget(asking.deadline))
        if not _fits(found):
            fresh = self._adviser.freshened(view, found.plan)
            if not fresh.same_as(view):
                view, found = (
                    fresh,
                    search(
                        fresh.cloud,
                        self._adviser.budget(asking.deadline, patient=True),
                    ),
                )
        while True:
            with self._books.locked() as change:
                now = self._adviser.view(project, view.quota)
                sure = not _fits(found) or now.same_as(view)
                if not (sure := sure or _holds(found, now.cloud, situation())):
                    # Every other commit is waiting, so only a quick search.
                    found = search(now.cloud, self._adviser.budget(0, True))
                    sure = _fits(found) or time.monotonic() > asking.deadline
                if sure:
                    plan = preview.described(now.cloud, operation, found)
                    if view.quota is None:
                        warnings = (*plan.warnings, QUOTA_WARNING)
                        plan = dataclasses.replace(plan, warnings=warnings)
                    groups = situation().nova_groups
                    return self._commit(
                        change, ticket, asking, operation, found, plan, groups
                    )
            view = now
            found = search(
                view.cloud, self._adviser.budget(asking.deadline, True)
            )

    def _commit(
        self,
        change: Change,
        ticket: Ticket,
        asking: Asking,
        operation: Operation,
        found: Berthing,
        plan: Plan,
        groups: Mapping[str, str],
    ) -> Doc:
        before = self._books.stacks.by_id(asking.id)
        end = self._now().replace(microsecond=0) + datetime.timedelta(
            seconds=asking.ttl
        )
        kept = dict(stack_records.under_way(before, operation))
        servers = self._tracker.snapshot().servers
        for place in operation.places():
            if slot := found.slots.get(path := place.spec.path):
                moving = (
                    servers.get(place.server or "")
                    if place.arrival is Action.RESIZE
                    else None
                )
                key, host = (
                    (moving.key, moving.host) if moving else (None, None)
                )
                kept[path] = Berth(slot, key, host, end)
        receipt = {"id": asking.id, "expires_at": hold_format.write_time(end)}
        doc = self._committer.record(
            change, ticket, plan, hold=receipt if found.slots else None
        )
        if (
            _fits(found)
            or asking.insist
            or (plan.doubt and not _has_rules(operation.wanted))
        ):
            if before:
                self._announce(change, before, HoldState.RELEASED)
            earlier = before.traversals if before else ()
            record = StackRecord(
                asking.id,
                asking.key,
                Templates(operation.wanted, operation.built, groups),
                ticket.request_id,
                (*earlier[-_TRAVERSALS:], asking.traversal),
                {uuid: path for path, uuid in operation.servers.items()},
                kept,
            )
            change.stacks[asking.key] = record
            self._announce(change, record, HoldState.ACTIVE)
        self._books.commit(change)
        self.enrol()
        return doc

    def _operation(
        self,
        record: StackRecord | None,
        bundle: Doc,
        previous: Doc | None,
        census: Census,
        cloud: Cloud,
        budget: Budget,
    ) -> Operation:
        known = record.servers if record else {}
        servers = {
            path: uuid
            for path, uuid in census.ids.items()
            if uuid in cloud.servers or uuid in known
        }
        # Heat knows only the template that it tried last. If that did not
        # complete, only the record says what each server was made from.
        if previous is not None and (record is None or record.complete):
            built = templates.read(previous, servers, budget)
        else:
            built = stack_records.as_built(record) if record else Stack()
        wanted = templates.read(bundle, servers, budget)
        return Operation(
            wanted, built, servers, census.doomed(cloud) & servers.keys()
        )

    def _situation(
        self,
        key: DeploymentKey,
        operation: Operation,
        census: Census,
        record: StackRecord | None,
    ) -> Situation:
        book, going = (
            self._books.stacks,
            dict(stack_records.under_way(record, operation)),
        )
        places = [
            place._replace(slot=going[place.spec.path].slot)
            if place.spec.path in going
            else place
            for place in operation.places()
        ]
        names = {name for place in places for name in place.spec.rules}
        return Situation(
            key,
            operation.wanted,
            places,
            book.setting(key.project),
            operation.kept_groups(census.ids),
            list(book.guests(key, names)),
        )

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


def _fits(found: Berthing) -> bool:
    return not (found.plan.refusal or found.plan.doubt)


def _holds(found: Berthing, cloud: Cloud, situation: Situation) -> bool:
    """Say whether a plan is still sound, on the cloud as it is now."""
    now = pose(cloud, situation)
    return now.paths == found.posed.paths and not verify.faults(
        now.cloud, found.posed.deployment, found.plan, now.intent
    )


def _has_rules(stack: Stack) -> bool:
    servers = (*stack.servers, *stack.patterns)
    return bool(stack.rules) or any(server.rules for server in servers)
