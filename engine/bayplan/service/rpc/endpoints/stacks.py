"""The RPC methods for Heat's plug-in and Nova's filter."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayplan.formats import Doc, fields, networking
from bayplan.formats import plan as plan_format
from bayplan.formats.snapshot import parts
from bayplan.model import stack_record
from bayplan.model.errors import InvalidInput
from bayplan.model.flavor import Flavor
from bayplan.model.image import image_of
from bayplan.model.privilege import Privilege
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.service.heat.manager import ReserveRequest, StackManager
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.heat.stack_search import StackRequest
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.rpc.endpoints.base import BaseEndpoint, shown_plan
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.policy import Caller
from bayplan.service.scheduler.host_filter import HostFilter
from bayplan.service.scheduler.request_spec import GroupSpec, RequestSpec
from bayplan.service.state import stack_moves

_FLAVOR: fields.Readers = {"name": fields.text, **parts.FLAVOR}
_PLACE: fields.Readers = dict.fromkeys(("server", "host", "node"), fields.text)
_GROUP: fields.Readers = {
    "id": fields.text,
    "name": fields.any_text,
    "policy": fields.member_of(GroupPolicy),
    "max_per_host": fields.whole(1, MAX_AMOUNT),
    "members": fields.list_of(fields.text),
    "hosts": fields.list_of(fields.text),
    "count": fields.whole(1, MAX_AMOUNT),
    "earlier": fields.list_of(lambda v: fields.record(v, _PLACE, *_PLACE)),
}


@dataclass
class StackEndpoint(BaseEndpoint):
    stacks: StackManager
    host_filter: HostFilter

    def with_names(self, doc: Doc) -> Doc:
        """Heat and Nova's scheduler are never kept waiting for Keystone."""
        return doc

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
        owner = self.project(caller, project)
        deadline = self.deadline(time_limit)
        plan = self.stacks.preview(
            owner, name, stack, previous, deadline, caller.withheld
        )
        doc = shown_plan(caller, plan_format.write(plan))
        return BaseEndpoint.with_names(self, doc)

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
        roles: Sequence[str] = (),
        supersedes: str | None = None,
        replans: str | None = None,
        insist: bool = False,
        check: bool = False,
        ttl: float | None = None,
        time_limit: float | None = None,
    ) -> Doc:
        owner, holds = self.project(caller, project), self.conf.holds
        resource_list = ResourceList(
            resources or {}, frozenset(failed), frozenset(unhealthy)
        )
        stack_key = stack_record.key_of(owner, name)
        # Heat's own policy has judged the types of its resources.
        naming = Privilege.NAME_HOSTS
        may = not roles or caller.grants(naming, owner, roles)
        withheld = frozenset([] if may else [naming])
        asking = ReserveRequest(
            StackRequest(
                stack_id,
                stack_key,
                stack,
                previous,
                resource_list,
                withheld=withheld,
            ),
            (supersedes, key) if supersedes else (key,),
            # A stack's timeout is its owner's to choose, so it is cut short.
            min(ttl or holds.ttl, holds.max_ttl),
            self.deadline(time_limit),
            insist,
            replans,
        )
        body = ["reserve_stack", stack_id]
        # Heat calls on a tenant's behalf. What it insists on happens anyway.
        keyed = KeyedCall(
            owner, key, body, caller.request_id, limited=not insist
        )
        decide = self.stacks.check if check else self.stacks.reserve
        return shown_plan(caller, decide(keyed, asking))

    @call
    def get_stack_moves(self, caller: Caller, *, stack_id: str) -> Doc:
        state = self.region.snapshot()
        return {"servers": sorted(stack_moves.under_way(state, stack_id))}

    @call
    def start_stack_server(
        self,
        caller: Caller,
        *,
        stack_id: str,
        path: str,
        flavor: str | None = None,
        server: str | None = None,
    ) -> Doc:
        binder = self.host_filter.binder
        if server:
            binder.built(stack_id, path, server)
            return {"started": True}
        return {"started": binder.start(stack_id, path, flavor)}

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
        rolled_back: bool = False,
    ) -> Doc:
        listed = ResourceList(resources or {})
        self.stacks.end(stack_id, key, listed, complete, deleted, rolled_back)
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
        image_properties: Doc | None = None,
        ports: Sequence[Doc] = (),
        server_group: Doc | None = None,
    ) -> Doc:
        if nodes is not None and len(nodes) != len(hosts):
            raise InvalidInput("nodes: expected one for each of hosts")
        with fields.reading("size"):
            flavor = Flavor(
                **fields.record(size, _FLAVOR, "name", "vcpus", "ram_mb")
            )
        with fields.reading("ports"):
            needs = tuple(map(networking.parse_port, ports))
        spec = RequestSpec(
            server,
            project,
            flavor,
            boot_from_volume,
            hints or {},
            named,
            None if image_properties is None else image_of(image_properties),
            needs,
            None
            if server_group is None
            else self._group(server_group, project),
            caller.request_id,
        )
        nodes = nodes or hosts
        found = self.host_filter.filter(spec, hosts, nodes)
        better = self.host_filter.preferred(spec, hosts, nodes, found.allowed)
        more = {"preferred": better, "best": found.best, "alone": found.alone}
        answer: Doc = {"allowed": found.allowed, "levels": found.levels}
        return answer | {key: value for key, value in more.items() if value}

    def _group(self, doc: Doc, project: str) -> GroupSpec:
        with fields.reading("server_group"):
            given = fields.record(doc, _GROUP, "id", "policy")
        group = ServerGroup(
            given["id"],
            given.get("name", ""),
            project,
            given["policy"],
            given.get("max_per_host", 1),
            frozenset(given.get("members", ())),
        )
        called = self.host_filter.host_called
        earlier = {
            each["server"]: called(each["host"], each["node"])
            for each in given.get("earlier", ())
        }
        hosts, count = given.get("hosts", ()), given.get("count", 1)
        return GroupSpec(group, hosts, count, earlier)
