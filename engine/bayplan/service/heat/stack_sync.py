"""Keeps the stacks' records in step with Heat, whatever the plug-in missed.

It has a thread of its own, so a slow Heat delays no plan. A sync costs one
list, and only a stack that has changed is read.
"""

import dataclasses
import datetime
import time
from collections.abc import Collection, Hashable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from oslo_context.context import generate_request_id
from oslo_log import log

from bayplan.formats import Doc
from bayplan.model import stack_record
from bayplan.model.cloud import Cloud
from bayplan.model.errors import Busy, InvalidInput, Unavailable
from bayplan.model.stack import Stack
from bayplan.model.stack_record import StackRecord, Templates
from bayplan.openstack.api import Refused
from bayplan.service.heat import stack_records, templates
from bayplan.service.heat.manager import StackManager
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state.region import Region
from bayplan.tracker.source import ListedStack, StackResource, StackSource

LOG = log.getLogger(__name__)

# In seconds.
INTERVAL = 0.5
# Between looks at stacks that are changing, and between tries of a dead Heat.
_RECHECK = 15.0
_TIME_LIMIT = 10.0
# Heat stores that an operation has begun only after the engine has planned it.
_BEGINNING = datetime.timedelta(seconds=10)
# How many stacks one call of `step` reads.
_BATCH = 10
_SERVERS = "OS::Nova::Server", "AWS::EC2::Instance"
# The actions that change which servers a stack has.
_BUILDING = "CREATE", "UPDATE", "ROLLBACK", "RESTORE", "ADOPT", "DELETE"


class _Read(NamedTuple):
    """What a stack was last read as."""

    listed: ListedStack
    ids: frozenset[str]
    servers: Hashable


class StackSync:
    def __init__(
        self,
        source: StackSource,
        region: Region,
        planner: PlanningManager,
        manager: StackManager,
    ) -> None:
        self._source, self._region = source, region
        self._planner, self._manager = planner, manager
        self._list_due = False
        self._queue: dict[str, ListedStack] = {}
        # The ids of stacks that could not be read while they were changing.
        self._changing: set[str] = set()
        self._read: dict[str, _Read] = {}
        self._recheck_at, self._fault = 0.0, ""

    def request(self) -> None:
        """Have the next step list all the stacks."""
        self._list_due, self._recheck_at = True, 0.0

    def step(self) -> None:
        recheck = time.monotonic() >= self._recheck_at
        if self._fault and not recheck:
            return
        if recheck:
            self._recheck_at = time.monotonic() + _RECHECK
        try:
            self._list(recheck)
            for listed in list(self._queue.values())[:_BATCH]:
                self._read_or_skip(self._queue.pop(listed.id))
        except Unavailable as fault:
            if not self._fault:
                LOG.warning("Heat's stacks cannot be read: %s", fault)
            self._fault = str(fault)
        else:
            self._fault = ""

    def _list(self, recheck: bool) -> None:
        records = self._region.snapshot().stacks
        self._changing |= (wanted := self._manager.take_unplanned())
        if self._list_due:
            everything = self._source.stacks() if self._source.exists() else []
            self._list_due = False
            ids = {listed.id for listed in everything}
            self._read = {k: v for k, v in self._read.items() if k in ids}
            self._enqueue(everything)
            # A list may leave a stack out by mistake.
            wanted |= {record.id for record in records} - ids
        if recheck:
            wanted |= self._changing
            wanted |= {r.id for r in records if r.began_at and self._is_due(r)}
        found: Collection[ListedStack] = ()
        if wanted and self._source.exists():
            found = self._source.some(wanted)
            # Heat purges deleted stacks, and settling has seen their servers.
            for lost in wanted.difference(listed.id for listed in found):
                record = records.by_id(lost)
                if record and not record.servers and self._is_due(record):
                    self._manager.replace(record.key, record, None)
        self._changing -= wanted
        self._enqueue(found)

    def _enqueue(self, found: Collection[ListedStack]) -> None:
        if not found:
            return
        records, cloud = self._region.snapshot().stacks, self._planner.cloud()
        for listed in sorted(found, key=lambda s: s.changed, reverse=True):
            record, last = records.by_id(listed.id), self._read.get(listed.id)
            if listed.status == "IN_PROGRESS":
                self._changing.add(listed.id)
            elif (record and record.began_at) or not (
                last
                and last.listed == listed
                and last.servers == _servers(cloud, record, last.ids)
            ):
                self._queue[listed.id] = listed

    def _is_due(self, record: StackRecord | None) -> bool:
        """Say whether Heat can be trusted to show all that is on record."""
        if record is None or not record.began_at:
            return not (record and record.planned_hosts)
        return self._region.now() >= record.began_at + _BEGINNING

    def _read_or_skip(self, listed: ListedStack) -> None:
        """No one stack holds up the rest. The next sync tries it again."""
        try:
            if not self._take_in(listed):
                self._changing.add(listed.id)
        except Busy:
            self._changing.add(listed.id)
        except Refused as error:
            if error.status >= HTTPStatus.BAD_GATEWAY:
                raise
            LOG.warning("Stack %s cannot be read: %s", listed.id, error)

    def _take_in(self, listed: ListedStack) -> bool:
        """Put a stack on record, or return False if it is changing."""
        key = stack_record.key_of(listed.project, listed.name)
        before = self._region.snapshot().stacks.get(key)
        own = before if before and before.id == listed.id else None
        if (listed.action, listed.status) == ("DELETE", "COMPLETE"):
            return not own or self._manager.replace(key, own, None)
        if not self._is_due(before):
            return False
        resources = self._source.resources(listed)
        bundle = self._source.bundle(listed)
        again = [s._replace(nested=0) for s in self._source.some([listed.id])]
        if again != [listed._replace(nested=0)]:
            return False
        cloud = self._planner.cloud()
        blank = Templates(Stack(), Stack())
        start = own or StackRecord(
            listed.id, key, blank, generate_request_id()
        )
        record = self._record(cloud, start, listed, bundle, resources)
        worth_keeping = record.servers or record.templates.wanted.patterns
        after = record if worth_keeping else None
        if after != before and not self._manager.replace(key, before, after):
            return False
        ids = frozenset(each.id for each in resources)
        self._read[listed.id] = _Read(listed, ids, _servers(cloud, after, ids))
        return True

    def _record(
        self,
        cloud: Cloud,
        record: StackRecord,
        listed: ListedStack,
        bundle: Doc,
        resources: list[StackResource],
    ) -> StackRecord:
        ids = {
            each.path: each.id
            for each in resources
            if each.id and _may_have(cloud, record, each.id)
        }
        complete = listed.status == "COMPLETE"
        rolled_back = listed.action == "ROLLBACK"
        source, wanted = templates.digest(bundle), record.templates.wanted
        if (unplanned := source != record.templates.source) or wanted.unknowns:
            removed = stack_records.removed(each.path for each in resources)
            wanted = self._template(record, bundle | {"removed": removed}, ids)
        if unplanned:
            # After a failure, a server may be as either template has it.
            built = stack_records.as_built(record)
            built = built if built.servers else wanted
            read = Templates(wanted, built, source=source)
            record = dataclasses.replace(
                record, templates=read, fresh=frozenset()
            )
            complete = complete or listed.action not in _BUILDING
        elif listed.action not in _BUILDING:
            complete, rolled_back = record.complete, record.rolled_back
        # A template may not say how many servers a group has, and a failed
        # update leaves some that its template has dropped.
        if record.templates.wanted.unknowns or (unplanned and not complete):
            unforeseen = {
                each.id: each.path
                for each in resources
                if each.type in _SERVERS
                and each.path in ids
                and each.path not in wanted.details.external
                and each.id in cloud.servers
            }
            servers = {**unforeseen, **record.servers}
            record = dataclasses.replace(record, servers=servers)
        ended = stack_records.ended(
            cloud, record, ResourceList(ids), complete, rolled_back
        )
        # One that was deleted outside Heat is still in Heat's list.
        servers = {
            uuid: path
            for uuid, path in ended.servers.items()
            if uuid in cloud.servers or uuid in record.servers
        }
        return dataclasses.replace(ended, servers=servers)

    def _template(
        self, record: StackRecord, bundle: Doc, ids: Mapping[str, str]
    ) -> Stack:
        deadline = time.monotonic() + _TIME_LIMIT
        budget = self._planner.budget(deadline, record.key.project)
        try:
            return templates.read_masked(bundle | {"ids": ids}, ids, budget)
        except InvalidInput as error:
            LOG.warning("Stack %s is not understood: %s", record.id, error)
            # The rules that it had are the best guess at those that it has.
            if templates.mentions_rules(bundle):
                known = record.templates.wanted
            else:
                known = Stack()
            unknown = "the template that Heat has could not be read"
            return dataclasses.replace(known, unknowns=(unknown,))


def _may_have(cloud: Cloud, record: StackRecord, resource_id: str) -> bool:
    """A tenant can give a resource any id, as with external_id."""
    server = cloud.servers.get(resource_id)
    return server is None or (
        server.project == record.key.project
        and server.deployment in (None, record.key)
    )


def _servers(
    cloud: Cloud, record: StackRecord | None, ids: Collection[str]
) -> Hashable:
    """Return what changes when a server is bound by its hints, or is seen."""
    bound = frozenset(record.servers if record else ())
    return hash((bound, frozenset(i for i in ids if i in cloud.servers)))
