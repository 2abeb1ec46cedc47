"""Plans one stack's operation on the present state. It commits nothing."""

from collections.abc import Collection
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.model.berths import StackRecord
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.stack import Stack, ancestry
from bayplan.planner import verify
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import changes
from bayplan.planner.stacks.operation import Operation, Placed, place
from bayplan.planner.stacks.posing import Situation, pose
from bayplan.service import stack_records, templates
from bayplan.service.adviser import Adviser, View
from bayplan.service.stack_book import StackBook
from bayplan.service.stack_records import Census


class Subject(NamedTuple):
    """A stack, and what Heat is to make of it."""

    id: str
    key: DeploymentKey
    bundle: Doc
    previous: Doc | None
    census: Census


class Found(NamedTuple):
    placed: Placed
    view: View
    # Whether only the first tier of the search was run.
    quick: bool

    @property
    def fits(self) -> bool:
        return self.placed.fits


class StackSearch:
    """Does for a stack what Adviser does for a manifest."""

    def __init__(
        self,
        adviser: Adviser,
        book: StackBook,
        subject: Subject,
        deadline: float,
    ) -> None:
        self._adviser, self._book = adviser, book
        self._subject, self._deadline = subject, deadline

    def answer(self) -> Found:
        subject = self._subject
        self._adviser.require_fresh()
        view = self._adviser.view_for(subject.key.project)
        budget = self._adviser.budget(self._deadline, subject.key.project)
        record = self._book.by_id(subject.id)
        operation = _operation(subject, record, view.cloud, budget)
        found = self._search(operation, view, self._deadline)
        return found if found.fits else self.reconsider(found)

    def reconsider(self, found: Found) -> Found:
        """Make sure that a no is not owed to old news or to haste."""
        operation, berthing = found.placed
        view = self._adviser.freshened(found.view, berthing.plan)
        if found.quick or not view.same_as(found.view):
            return self._search(operation, view, self._deadline)
        return found

    def recheck(self, found: Found) -> Found:
        """Carry a plan over to the present, or quickly make another."""
        view = self._adviser.view(self._subject.key.project, found.view.quota)
        if view.same_as(found.view):
            return found
        operation, (plan, then) = found.placed
        now = pose(view.cloud, self.situation(operation))
        if now.paths != then.paths or verify.faults(
            now.cloud, then.deployment, plan, now.intent
        ):
            # Every other commit is waiting.
            return self._search(operation, view, deadline=0)
        return found._replace(view=view)

    def situation(self, operation: Operation) -> Situation:
        book, key = self._book, self._subject.key
        record = book.by_id(self._subject.id)
        going = dict(stack_records.under_way(record, operation))
        places = [
            each._replace(slot=going[each.spec.path].slot)
            if each.spec.path in going
            else each
            for each in operation.places()
        ]
        names = {name for each in places for name in each.spec.rules}
        return Situation(
            key,
            operation.wanted,
            places,
            book.setting(key.project),
            operation.kept_groups(self._subject.census.ids),
            list(book.guests(key, names)),
        )

    def _search(
        self, operation: Operation, view: View, deadline: float
    ) -> Found:
        project = self._subject.key.project
        budget = self._adviser.budget(deadline, project, patient=True)
        placed = place(view.cloud, operation, self.situation, budget)
        return Found(placed, view, budget.quick)


def _operation(
    subject: Subject, record: StackRecord | None, cloud: Cloud, budget: Budget
) -> Operation:
    census = subject.census
    existing = census.oldest_first()
    # Heat knows only the template that it tried last. If that did not
    # complete, only the record says what each server was made from.
    if subject.previous is not None and (record is None or record.complete):
        built = templates.read(subject.previous, existing, budget)
    else:
        built = stack_records.as_built(record) if record else Stack()
    # Heat does not miss a server that was deleted behind its back.
    foretold = {server.path for server in built.servers}
    known = record.servers if record else {}
    servers = {
        path: uuid
        for path, uuid in census.ids.items()
        if uuid in cloud.servers or uuid in known or path in foretold
    }
    doomed = census.doomed(cloud, servers)
    bundle = subject.bundle | {"ids": dict(census.ids)}
    wanted = templates.read(bundle, existing, budget)
    anew = {*census.unhealthy, *changes.renewed(built, wanted)}
    if (left := _emptied(existing, anew)) != existing:
        removed = bundle.get("removed", {})
        bundle["removed"] = {
            path: names
            for path, names in removed.items()
            if not changes.is_within(path, anew)
        }
        wanted = templates.read(bundle, left, budget)
    built = changes.respelled(built, wanted, cloud)
    return Operation(wanted, built, servers, doomed)


def _emptied(paths: list[str], anew: Collection[str]) -> list[str]:
    """A group that is replaced starts again with no members."""
    return [
        next((above for above in ancestry(path) if above in anew), path)
        for path in paths
    ]
