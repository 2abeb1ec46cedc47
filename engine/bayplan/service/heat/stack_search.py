"""Plans one stack's operation on the present state. It commits nothing."""

import dataclasses
import functools
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.draft import Draft
from bayplan.model.privilege import Privilege
from bayplan.model.stack import Stack, UpdateAction
from bayplan.model.stack_record import StackRecord
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import changes, placing
from bayplan.planner.stacks.operation import Operation, Placed, place
from bayplan.planner.stacks.stack_state import StackState
from bayplan.service.heat import stack_records, templates
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.planning.manager import PlanningManager, View
from bayplan.service.state import stack_cache, stack_moves
from bayplan.service.state.region import Outdated
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.stack_cache import StackCache


class StackRequest(NamedTuple):
    """A stack, and what Heat is to make of it."""

    id: str
    key: DeploymentKey
    bundle: Doc
    previous: Doc | None
    resource_list: ResourceList
    # A user's copy of the previous template, for what the record leaves out.
    copy: Doc | None = None
    withheld: frozenset[Privilege] = frozenset()


class Found(NamedTuple):
    placed: Placed
    view: View
    # Whether only the first tier of the search was run.
    quick: bool

    @property
    def fits(self) -> bool:
        return self.placed.fits


class StackSearch:
    """Does for a stack what PlanningManager does for a manifest."""

    def __init__(
        self, planner: PlanningManager, subject: StackRequest, deadline: float
    ) -> None:
        self._planner, self._facts = planner, planner.server_facts()
        self._subject, self._deadline = subject, deadline
        # The digest of its documents, once they have proved readable.
        self.source = ""

    def answer(self, outdated: Found | None = None) -> Found:
        """Plan it. After an `outdated` plan, a quick search is tried first."""
        subject, project = self._subject, self._subject.key.project
        if outdated:
            view = self._planner.view(project, outdated.view.quota)
            found = self._search(outdated.placed.operation, view, deadline=0)
        else:
            self._planner.require_fresh()
            view = self._planner.view_for(project)
            budget = self._planner.budget(self._deadline, project)
            record = view.state.stacks.by_id(subject.id)
            operation = _operation(subject, record, view.cloud, budget)
            self.source = templates.digest(subject.bundle)
            self._planner.read_stack_images(project, operation.wanted)
            self._planner.ports.read_stack(project, operation.wanted)
            self._facts.read(view.cloud, _resized_or_rebuilt(operation))
            view = self._planner.view(project, view.quota, state=view.state)
            found = self._search(operation, view, self._deadline)
        return found if found.fits else self._reconsider(found)

    def _reconsider(self, found: Found) -> Found:
        """Plan a refusal again if stale data or a quick search caused it."""
        operation, placement = found.placed
        view = self._planner.freshened(found.view, placement.plan)
        if found.quick or not view.same_as(found.view):
            return self._search(operation, view, self._deadline)
        return found

    def recheck(self, state: RegionState, found: Found) -> Found:
        """Carry an answer over to a later state, or raise Outdated."""
        project = self._subject.key.project
        view = self._planner.view(project, found.view.quota, state=state)
        if not found.fits or view.same_as(found.view):
            return found
        operation, placement = found.placed
        stack_state = self.stack_state(view.cloud, state.stacks, operation)
        if not placing.still_holds(self._moved(view), stack_state, placement):
            raise Outdated
        return found._replace(view=view)

    def stack_state(
        self, cloud: Cloud, stacks: StackCache, operation: Operation
    ) -> StackState:
        key, record = self._subject.key, stacks.by_id(self._subject.id)
        going = dict(stack_records.under_way(record, operation))
        places = [
            each._replace(slot=going[each.spec.path].slot)
            if each.spec.path in going
            else each
            for each in operation.places()
        ]
        names = {name for each in places for name in each.spec.rules}
        return StackState(
            key,
            operation.wanted,
            places,
            stacks.setting(key.project)._replace(
                withheld=self._subject.withheld
            ),
            operation.kept_groups(self._subject.resource_list.ids),
            list(stacks.other_stacks(key, names)),
            expected=stack_cache.expected(cloud, going),
            requires=operation.requires(),
            leaving=operation.leaving(),
        )

    def _search(
        self, operation: Operation, view: View, deadline: float
    ) -> Found:
        project = self._subject.key.project
        budget = self._planner.budget(deadline, project, grace=True)
        stack_state = functools.partial(
            self.stack_state, view.cloud, view.state.stacks
        )
        placed = place(self._moved(view), operation, stack_state, budget)
        return Found(placed, view, budget.quick)

    def _moved(self, view: View) -> Cloud:
        """Return the cloud after the moves that Heat is going to wait for."""
        cloud = self._facts.added(view.cloud)
        going = stack_moves.under_way(view.state, self._subject.id)
        if not going:
            return cloud
        draft, slots = Draft(cloud), [move.takes for move in going.values()]
        for key, move in going.items():
            if (server := cloud.servers.get(key)) and move.takes:
                for host in server.hosts:
                    draft.allocate(host, key, {})
                slot = move.takes
                draft.allocate(slot.host, key, slot.resources, slot.claim)
                draft.put(
                    dataclasses.replace(server, host=move.host, also_on=())
                )
        ledger = cloud.ledger
        for hold in [each for each in ledger.holds.values() if each.running]:
            left = list(hold.slots)
            for taken in slots:
                if taken in left:
                    left.remove(taken)
            rest = dataclasses.replace(hold, slots=tuple(left))
            ledger = ledger.with_hold(rest)
        return dataclasses.replace(draft.build(), ledger=ledger)


def _resized_or_rebuilt(operation: Operation) -> set[str]:
    return {
        operation.servers[path]
        for path, change in operation.effects.items()
        if path in operation.servers
        and (change.resized or change.fate is UpdateAction.REBUILD)
    }


def _operation(
    subject: StackRequest,
    record: StackRecord | None,
    cloud: Cloud,
    budget: Budget,
) -> Operation:
    resources = subject.resource_list
    existing = resources.oldest_first()
    # Heat knows only the template that it tried last. If that did not
    # complete, only the record says what each server was made from.
    if subject.previous is not None and (record is None or record.complete):
        built = templates.read(subject.previous, existing, budget)
    else:
        built = stack_records.as_built(record) if record else Stack()
        if subject.copy is not None:
            details = templates.read(subject.copy, existing, budget).details
            built = dataclasses.replace(built, details=details)
    # Heat does not notice a server that was deleted outside it.
    foretold = {server.path for server in built.servers}
    known = record.servers if record else {}
    servers = {
        path: uuid
        for path, uuid in resources.ids.items()
        if uuid in cloud.servers or uuid in known or path in foretold
    }
    doomed = resources.doomed(cloud, servers)
    bundle = subject.bundle | {"ids": dict(resources.ids)}
    wanted = changes.updated(
        built,
        templates.reader(bundle, budget),
        existing,
        bundle.get("removed", {}),
        resources.unhealthy,
    )
    built = templates.unmasked(built, wanted)
    built = changes.normalized(built, wanted, cloud)
    return Operation(wanted, built, servers, doomed)
