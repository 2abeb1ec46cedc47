"""The RPC methods for Heat's plug-in and Nova's filter."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayplan.formats import Doc, fields
from bayplan.formats import plan as plan_format
from bayplan.formats.snapshot import parts
from bayplan.model import berths
from bayplan.model.errors import InvalidInput
from bayplan.model.flavor import Flavor
from bayplan.service.asker import Asker
from bayplan.service.committer import Ticket
from bayplan.service.desk import Desk, shown_plan
from bayplan.service.gate import Gate
from bayplan.service.policy import Caller
from bayplan.service.rpc import call
from bayplan.service.stack_records import Census
from bayplan.service.stack_search import Subject
from bayplan.service.stacks import Asking, Stacks

_FLAVOR: fields.Readers = {"name": fields.text, **parts.FLAVOR}


@dataclass
class StackEndpoint(Desk):
    stacks: Stacks
    gate: Gate

    @call
    def plan_stack(
        self,
        caller: Caller,
        *,
        stack: Doc,
        name: str = "stack",
        previous: Doc | None = None,
        project: str | None = None,
        time_limit: float | None = None,
    ) -> Doc:
        owner, deadline = (
            self.project(caller, project),
            self.deadline(time_limit),
        )
        plan = self.stacks.preview(owner, name, stack, previous, deadline)
        return shown_plan(caller, plan_format.write(plan))

    @call
    def reserve_stack(
        self,
        caller: Caller,
        *,
        stack: Doc,
        stack_id: str,
        name: str,
        key: str,
        project: str | None = None,
        previous: Doc | None = None,
        resources: Doc | None = None,
        failed: Sequence[str] = (),
        unhealthy: Sequence[str] = (),
        insist: bool = False,
        ttl: float | None = None,
        time_limit: float | None = None,
    ) -> Doc:
        owner, holds = self.project(caller, project), self.conf.holds
        census = Census(
            resources or {}, frozenset(failed), frozenset(unhealthy)
        )
        asking = Asking(
            Subject(
                stack_id, berths.key_of(owner, name), stack, previous, census
            ),
            key,
            # A stack's timeout is its owner's to choose, so it is cut short.
            min(ttl or holds.ttl, holds.max_ttl),
            self.deadline(time_limit),
            insist,
        )
        body = ["reserve_stack", stack_id]
        # Heat asks for a tenant. What it insists on will happen anyway.
        ticket = Ticket(
            owner, key, body, caller.request_id, limited=not insist
        )
        return shown_plan(caller, self.stacks.reserve(ticket, asking))

    @call
    def end_stack(
        self,
        caller: Caller,
        *,
        stack_id: str,
        key: str,
        resources: Doc | None = None,
        complete: bool = False,
        deleted: bool = False,
    ) -> Doc:
        self.stacks.end(
            stack_id, key, Census(resources or {}), complete, deleted
        )
        return {}

    @call
    def filter_hosts(
        self,
        caller: Caller,
        *,
        server: str,
        project: str,
        size: Doc,
        hosts: Sequence[str],
        nodes: Sequence[str] | None = None,
        boot_from_volume: bool = False,
        hints: Doc | None = None,
        named: bool = False,
    ) -> Doc:
        if nodes is not None and len(nodes) != len(hosts):
            raise InvalidInput("nodes: expected one for each of hosts")
        with fields.reading("size"):
            flavor = Flavor(
                **fields.record(size, _FLAVOR, "name", "vcpus", "ram_mb")
            )
        asker = Asker(
            server, project, flavor, boot_from_volume, hints or {}, named
        )
        return {"allowed": self.gate.filter(asker, hosts, nodes or hosts)}
