"""Plans Heat's operations, holds their room, and follows them to their end."""

import dataclasses
import datetime
import functools
from collections import deque
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.formats import plan as plan_format
from bayplan.model import stack_record
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict
from bayplan.model.plan import UNCHECKED, Plan
from bayplan.model.privilege import Privilege
from bayplan.model.stack import Stack
from bayplan.model.stack_record import PlannedHost, StackRecord, Templates
from bayplan.model.step import Action
from bayplan.planner.stacks import changes, preview
from bayplan.planner.stacks.operation import Placed
from bayplan.service.heat import stack_records, templates
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.heat.stack_search import Found, StackRequest, StackSearch
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.state import stack_cache, stack_moves
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.store.records import HoldRecord, HoldState
from bayplan.tracker.tracker import Tracker

# How many superseded traversals are remembered, so as to ignore their ends.
_TRAVERSALS = 16
# Beyond so many, stacks that went on unplanned wait for the next sync.
_UNPLANNED = 1000


class ReserveRequest(NamedTuple):
    """An operation that Heat is about to begin."""

    subject: StackRequest
    # The traversal that it supersedes, then its own key. Before Heat 26, its
    # own traversal has no id yet.
    traversals: tuple[str, ...]
    ttl: float
    deadline: float
    # Put the template on record even if it does not fit, as for a rollback.
    insist: bool = False
    # The key that it was planned under before, if it has waited for a move.
    replans: str | None = None


class StackManager:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        limits: ProjectLimits,
        tracker: Tracker,
    ) -> None:
        self._region, self._planner = region, planner
        self._limits, self._tracker = limits, tracker
        self._unplanned: deque[str] = deque(maxlen=_UNPLANNED)

    def preview(
        self,
        project: str,
        name: str,
        bundle: Doc,
        previous: Doc | None,
        deadline: float,
        withheld: frozenset[Privilege] = frozenset(),
    ) -> Plan:
        """Plan against the stack of this name if it is on record."""
        key = stack_record.key_of(project, name)
        stacks = self._region.snapshot().stacks
        if record := stacks.get(key):
            resources = ResourceList(
                {**record.templates.groups, **record.current}
            )
            bundle = {"removed": stack_records.remembered(record)} | bundle
            subject = StackRequest(
                record.id, key, bundle, None, resources, previous, withheld
            )
            search = StackSearch(self._planner, subject, deadline)
            return _described(search.answer())
        self._planner.require_fresh()
        budget = self._planner.budget(deadline, project)
        if previous is None:
            before, stack = None, templates.read(bundle, (), budget)
        else:
            before = templates.read(previous, (), budget)
            read = templates.reader(bundle, budget)
            stack = changes.after_creation(before, read)
        self._planner.read_stack_images(project, stack)
        self._planner.ports.read_stack(project, stack)
        return preview.plan(
            self._planner.view_for(project).cloud,
            project,
            name,
            stack,
            before,
            budget,
            stacks.setting(project)._replace(withheld=withheld),
        )

    def check(self, call: KeyedCall, asking: ReserveRequest) -> Doc:
        """Answer as `reserve` would, but hold and store nothing."""
        subject, state = asking.subject, self._region.snapshot()
        self._limits.check_deployment(state, call, subject.key)
        search = StackSearch(self._planner, subject, asking.deadline)
        found, now = search.answer(), self._region.now()
        self._record(call, asking, search, found.view.state, found, now)
        return plan_format.write(_described(found))

    def reserve(self, call: KeyedCall, asking: ReserveRequest) -> Doc:
        with earlier_answer(self._region, call) as plan_id:
            if plan_id and (doc := self._region.store.plan(plan_id)):
                return doc
            subject, state = asking.subject, self._region.snapshot()
            self._limits.check_deployment(state, call, subject.key)
            search = StackSearch(self._planner, subject, asking.deadline)
            return self._region.plan_and_commit(
                search.answer,
                functools.partial(self._commit, call, asking, search),
            )

    def end(
        self,
        stack_id: str,
        traversal: str,
        resources: ResourceList,
        complete: bool,
        deleted: bool,
        rolled_back: bool,
    ) -> None:
        """Give back what an operation has not used. It is safe to repeat."""
        with self._region.transaction() as tx:
            record = tx.state.stacks.by_id(stack_id)
            if not (deleted or (record and record.began_at)):
                self._unplanned.append(stack_id)
            if record is None or traversal in record.traversals[:-1]:
                return
            self._announce(tx, record, HoldState.RELEASED)
            if deleted and complete:
                tx.change.stacks[record.key] = None
            else:
                cloud = self._tracker.snapshot()
                tx.change.stacks[record.key] = stack_records.ended(
                    cloud, record, resources, complete, rolled_back
                )

    def take_unplanned(self) -> set[str]:
        """Return the stacks whose operations have ended without a plan."""
        return {self._unplanned.popleft() for _ in range(len(self._unplanned))}

    def replace(
        self,
        key: DeploymentKey,
        before: StackRecord | None,
        after: StackRecord | None,
    ) -> bool:
        """Record what was read from Heat, unless the record has changed."""
        with self._region.transaction() as tx:
            if tx.state.stacks.get(key) is not before:
                return False
            if before:
                self._announce(tx, before, HoldState.RELEASED)
            tx.change.stacks[key] = after
            return True

    def settle(self, synced: bool = False) -> None:
        """Drop planned hosts that are used or expired, and deleted servers.

        Just after a sync, this includes servers deleted with no notification.
        """
        with self._region.transaction() as tx:
            if not (records := list(tx.state.stacks)):
                return
            cloud = self._tracker.snapshot()
            # Nova leaves out a down cell's servers, but Placement does not.
            allocations = cloud.allocations.values()
            placed = set[str]().union(*allocations) if synced else None
            for record in records:
                there = cloud.members.get(record.key, ())
                lacking = len(there) < len(record.servers)
                if (
                    synced
                    or record.planned_hosts
                    or record.building
                    or lacking
                ):
                    self._settle(tx, cloud, record, placed)

    def _commit(
        self,
        call: KeyedCall,
        asking: ReserveRequest,
        search: StackSearch,
        tx: Transaction,
        found: Found,
    ) -> Doc:
        subject = asking.subject
        before = tx.state.stacks.by_id(subject.id)
        latest = before.traversals[-1:] if before and before.began_at else ()
        if asking.replans and asking.replans not in latest:
            raise Conflict("the operation has ended, or has been superseded")
        self._limits.check_deployment(tx.state, call, subject.key)
        found = search.recheck(tx.state, found)
        record = self._record(call, asking, search, tx.state, found, tx.now)
        receipt = None
        if record and record.ends_by and found.placed.placement.slots:
            end = hold_format.write_time(record.ends_by)
            receipt = {"id": subject.id, "expires_at": end}
        moving = bool(stack_moves.under_way(tx.state, subject.id))
        doc = decisions.record(
            tx, call, _described(found), hold=receipt, moving=moving
        )
        if record:
            if before:
                self._announce(tx, before, HoldState.RELEASED)
            tx.change.stacks[subject.key] = record
            self._announce(tx, record, HoldState.ACTIVE)
        return doc

    def _record(
        self,
        call: KeyedCall,
        asking: ReserveRequest,
        search: StackSearch,
        state: RegionState,
        found: Found,
        now: datetime.datetime,
    ) -> StackRecord | None:
        """Return the record of an operation, if Heat is going to begin it."""
        subject, (operation, placement) = asking.subject, found.placed
        reason = placement.plan.undecided
        unplanned = reason and reason.code != UNCHECKED
        if not (
            found.fits
            or asking.insist
            or (unplanned and not _has_rules(operation.wanted))
        ):
            return None
        before = state.stacks.by_id(subject.id)
        earlier = before.traversals if before else ()
        groups = operation.kept_groups(subject.resource_list.ids)
        now = now.replace(microsecond=0)
        end = now + datetime.timedelta(seconds=asking.ttl)
        record = StackRecord(
            subject.id,
            subject.key,
            Templates(
                operation.wanted, operation.built, groups, search.source
            ),
            call.request_id,
            (*earlier[-_TRAVERSALS:], *asking.traversals),
            {uuid: path for path, uuid in operation.servers.items()},
            dict(stack_records.under_way(before, operation))
            | _planned_hosts(found.placed, found.view.cloud, end),
            began_at=now,
            ends_by=end,
            building=before.building if before else {},
        )
        if placement.slots:
            hold = state.stacks.hold_of(record)
            self._limits.check_hold(call, found.view.cloud, hold)
        return record

    def _settle(
        self,
        tx: Transaction,
        cloud: Cloud,
        record: StackRecord,
        placed: set[str] | None,
    ) -> None:
        coming = {b.server for b in record.planned_hosts.values()}
        missing = {
            uuid for uuid in record.servers if uuid not in cloud.servers
        }
        gone = set(filter(self._tracker.saw_deletion_of, missing))
        if placed is not None:
            gone |= missing - placed - coming
        if placed is not None and not (
            record.servers.keys() - gone
            or record.planned_hosts
            or record.is_running(tx.now)
            or record.templates.wanted.patterns
        ):
            # Its next update, if there is one, sends everything again.
            tx.change.stacks[record.key] = None
            return
        late = {
            p
            for p, b in record.planned_hosts.items()
            if b.expires_at and b.expires_at <= tx.now
        }
        left = {
            path: each
            for path, each in record.planned_hosts.items()
            if path not in late
            and each.server not in gone
            and not stack_cache.taken(cloud, each)
        }
        building = stack_records.still_building(cloud, record)
        building = {p: each for p, each in building.items() if p not in left}
        same = len(left) == len(record.planned_hosts)
        if same and not gone and building == record.building:
            return
        if not left:
            state = HoldState.EXPIRED if late else HoldState.FILLED
            self._announce(tx, record, state)
        servers = {
            u: path for u, path in record.servers.items() if u not in gone
        }
        tx.change.stacks[record.key] = dataclasses.replace(
            record, servers=servers, planned_hosts=left, building=building
        )

    def _announce(
        self, tx: Transaction, record: StackRecord, state: HoldState
    ) -> None:
        if record.planned_hosts:
            hold = tx.state.stacks.hold_of(record)
            if state is HoldState.FILLED:
                hold = dataclasses.replace(hold, slots=())
            told = HoldRecord(hold, record.request_id, frozenset(), state)
            tx.events.hold_changed(told, record.request_id)


def _described(found: Found) -> Plan:
    return preview.described(found.view.cloud, found.placed)


def _planned_hosts(
    placed: Placed, cloud: Cloud, end: datetime.datetime
) -> dict[str, PlannedHost]:
    slots, found = placed.placement.slots, {}
    turns = {path: at for at, path in enumerate(slots) if slots[path].guest}
    for place in placed.operation.places():
        if slot := slots.get(path := place.spec.path):
            new = PlannedHost(slot, expires_at=end, turn=turns.get(path, 0))
            server = cloud.servers.get(place.server or "")
            if server and place.arrival is Action.RESIZE:
                new = dataclasses.replace(
                    new, server=server.key, source=server.host
                )
            found[path] = new
    return found


def _has_rules(stack: Stack) -> bool:
    servers = (*stack.servers, *stack.patterns)
    return bool(stack.rules) or any(server.rules for server in servers)
