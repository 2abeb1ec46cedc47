"""The end of an update, as a request that only adds servers."""

import dataclasses
import functools
import graphlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bayplan.model.deployment import Member, Strategy
from bayplan.model.draft import Draft
from bayplan.model.flavor import Demand
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.hardware.guest import Guest
from bayplan.model.ledger import Slot
from bayplan.model.plan_options import PlanOptions
from bayplan.model.policy import QuotaDriver
from bayplan.model.resources import GROUP_MEMBERS, added
from bayplan.model.server import GroupPolicy
from bayplan.model.step import Action
from bayplan.planner import quota
from bayplan.planner.budget import Budget
from bayplan.planner.fit import host_filters, reachable
from bayplan.planner.fit.columns import Columns, Level, Mask
from bayplan.planner.fit.host_filters import HostFilter, for_sharing
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Problem
from bayplan.planner.request import Request
from bayplan.planner.rules.constraints import PREFERRED, Avoid
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.own_images import OwnImages
from bayplan.planner.update.resources import rewiring


class TargetState:
    """`request` is on the cloud without the servers that leave their hosts.

    `emptied` has the ids of Nova affinity groups whose members are all deleted
    before any arrives, which lets them start again on any host. The
    `undetermined` are those that `pairs` only stand in for.
    """

    def __init__(
        self,
        now: Request,
        pairs: Sequence[Pair],
        hands_off: bool = False,
        emptied: Collection[str] = (),
        undetermined: Sequence[Pair] = (),
    ) -> None:
        self.now, self.pairs, self.hands_off = now, pairs, hands_off
        self.emptied = emptied
        self.columns = Columns(now.cloud.fleet)
        self.arrivals: dict[str, list[Pair]] = {n: [] for n in now.groups}
        stayers: dict[str, list[str]] = {name: [] for name in now.groups}
        draft = Draft(now.cloud)
        for pair in pairs:
            if pair.arrival:
                self.arrivals[pair.member.group].append(pair)
            if pair.server and pair.stays:
                stayers[pair.member.group].append(pair.server.key)
                draft.confirm(pair.server.key)
            elif pair.server:
                draft.remove(pair.server.key)
        cloud, deployment = draft.build(), now.deployment.on_hosts()
        # Whether any room, quota or rule waits for a server to leave.
        self.frees = cloud is not now.cloud
        if hands_off:
            cloud = dataclasses.replace(
                cloud,
                used=now.cloud.used,
                hardware_claims=now.cloud.hardware_claims,
            )
        self._images = {
            name: OwnImages(
                now.cloud,
                self.columns,
                wanted,
                self.arrivals[name],
                [p for p in undetermined if p.member.group == name],
            )
            for name, wanted in now.groups.items()
        }
        groups = {
            name: dataclasses.replace(
                images.wanted,
                group=deployment.groups[name],
                existing=tuple(cloud.servers[key] for key in stayers[name]),
                missing=tuple(pair.member for pair in self.arrivals[name]),
            )
            for name, images in self._images.items()
        }
        self.request = Request(cloud, deployment, groups, whole=now)
        needs = {name: g.needs for name, g in deployment.groups.items()}
        self.order = list(graphlib.TopologicalSorter(needs).static_order())
        self.number = {name: at for at, name in enumerate(groups)}

    @functools.cached_property
    def untouched(self) -> dict[Member, Pair]:
        return {p.member: p for p in self.pairs if p.stays and not p.ways}

    def slot(self, pair: Pair, host: str) -> Slot:
        """Return the room and quota that a server's arrival takes."""
        wanted = self.now.groups[pair.member.group]
        demand = self.demand(pair)
        charge = demand.charge
        if pair.server and pair.arrival is not Action.CREATE:
            had = self.now.cloud.charge_of(pair.server)
            growth = added(charge, had, -1)
            if self._counts_twice(pair):
                charge = {**charge, GROUP_MEMBERS: 0}
            else:
                charge = {name: n for name, n in growth.items() if n > 0}
        return Slot(
            pair.member.group,
            host,
            wanted.flavor.name,
            demand.resources,
            charge,
            wanted.server_group.id if wanted.server_group else None,
            demand.guest,
        )

    def guest(self, pair: Pair) -> Guest | None:
        return self.demand(pair).guest

    @functools.cached_property
    def has_other_orders(self) -> bool:
        """Whether servers might reach cells that `request` has no order for.

        Nova's choice also depends on the servers that have yet to leave.
        """
        if not self.now.cloud.fleet.has_claims:
            return False
        guests = {p: self.guest(p) for p in self.pairs if p.arrival}
        groups = self.request.groups
        left = (
            slot
            for pair in self.pairs
            for slot in (None if pair.stays else pair.old, pair.residue)
        )
        return any(guests.values()) and (
            (not self.hands_off and any(s and s.claim for s in left))
            or any(
                guest != groups[pair.member.group].demand.guest
                for pair, guest in guests.items()
            )
        )

    def vacated(self, pair: Pair) -> Slot | None:
        """Return what is freed when a server has left its old host."""
        if pair.old is None or pair.ends:
            return pair.holding
        if self._counts_twice(pair):
            charge = {**pair.old.charge, GROUP_MEMBERS: 0}
            return dataclasses.replace(pair.old, charge=charge)
        end = self.demand(pair).charge
        if pair.arrival is Action.MIGRATE:
            end = pair.old.charge
        loss = added(pair.old.charge, end, -1)
        charge = {name: n for name, n in loss.items() if n > 0}
        return dataclasses.replace(pair.old, charge=charge)

    def demand(self, pair: Pair) -> Demand:
        if pair.server and pair.arrival is Action.MIGRATE:
            return self.now.cloud.demand_of(pair.server)
        return self._images[pair.member.group].of(pair).demand

    def _counts_twice(self, pair: Pair) -> bool:
        """Unified limits take a resize for one more server, until it ends."""
        unified = self.now.cloud.policy.quota_driver is QuotaDriver.UNIFIED
        return unified and pair.arrival is Action.RESIZE

    def zone_of(self, pair: Pair) -> str | None:
        """Return the zone that a server is in before the update."""
        fleet = self.now.cloud.fleet
        if pair.old and pair.old.host in fleet:
            return fleet[pair.old.host].domain(ZONE)
        return None

    def overruns(self) -> list[quota.Usage]:
        """Return the quotas that the update would exceed.

        A project that is over its quota may still move what it has.
        """
        overruns = quota.overruns(self.request)
        if not self.frees or not (overruns or self.hands_off):
            return overruns
        pairs = itertools.chain(*self.arrivals.values())
        slots = [self.slot(pair, "") for pair in pairs]
        if self.hands_off:
            asked = (
                each._replace(needed=sum(map(each.charge, slots)))
                for each in quota.usages(self.now)
            )
            return [each for each in asked if each.needed > each.left]
        return [each for each in overruns if any(map(each.charge, slots))]

    def open_to(self, pair: Pair) -> Mask | None:
        """Return the hosts that one server may go to, or None for any."""
        masks, barred = self._conditions(pair)
        if not masks and barred is None:
            return None
        passes = ~self.columns.mask(barred or ())
        for each in masks:
            passes &= each
        return passes

    def is_open_to(self, pair: Pair, host: int) -> bool:
        """Say whether `open_to` has a host, without a look at the others."""
        masks, barred = self._conditions(pair)
        name = self.now.cloud.fleet.hosts[host].name
        return name not in (barred or ()) and all(m[host] for m in masks)

    def _conditions(self, pair: Pair) -> tuple[list[Mask], list[str] | None]:
        """Return masks to pass and, if it moves, hosts that it must leave."""
        cloud, masks = (
            self.now.cloud,
            [f.passes for f in self._reachable(pair)],
        )
        if pair.zone:
            masks.append(host_filters.in_zones(self.columns, [pair.zone]))
        if not pair.old or pair.arrival is Action.CREATE:
            return masks, None
        if cloud.fleet[pair.old.host].state is HostState.DOWN:
            masks.append(self.columns.mask([]))
        may_stay = (
            pair.arrival is Action.RESIZE
            and cloud.policy.allow_resize_to_same_host
        )
        return masks, [] if may_stay else [pair.old.host]

    def _reachable(self, pair: Pair) -> list[HostFilter]:
        """Return what its own image, and the host that it leaves, require."""
        own = self._images[pair.member.group].filters(pair)
        if not pair.old or pair.arrival is Action.CREATE:
            return own
        cloud, source = self.now.cloud, self.now.cloud.fleet[pair.old.host]
        own = own + rewiring.filters(self.columns, cloud, pair)
        if pair.server and pair.arrival is Action.MIGRATE:
            demand = cloud.demand_of(pair.server)
            own += for_sharing(self.columns, cloud, demand)
        return [*own, *reachable.filters(cloud, pair.operation, source)]

    def open_to_group(self, name: str) -> Mask | None:
        """Return the hosts that some arrival may go to, or None for any."""
        union = self.columns.mask([])
        for pair in self.arrivals[name]:
            if (passes := self.open_to(pair)) is None:
                return None
            if (union := union | passes).all():
                return None
        return union if self.arrivals[name] else None

    def may_be_emptied(self) -> list[str]:
        """Return the server groups that could be given as `emptied`."""
        found = {
            group.id: group
            for name, wanted in self.now.groups.items()
            if (group := wanted.server_group) and self.arrivals[name]
            if group.policy is GroupPolicy.AFFINITY and not self.hands_off
        }
        deleted, down = set(), Counter[str]()
        for pair in self.pairs if found else ():
            if pair.old and (joined := pair.old.server_group) in found:
                policy, name = pair.group.update, pair.member.group
                down[name] += (stops := pair.serving and pair.wanted_up)
                surge = policy.strategy is Strategy.SURGE
                kept = surge and not pair.deletes_first
                kept |= down[name] > policy.max_unavailable
                deleted.add(joined)
                if not pair.ends or (stops and kept):
                    del found[joined]
        return [
            uuid
            for uuid, group in found.items()
            if uuid in deleted
            and not list(self.request.cloud.group_hosts(group))
        ]

    def problem(self, options: PlanOptions, budget: Budget) -> Problem:
        problem = compile_request(self.request, budget)
        needs = []
        for need in problem.needs:
            more = self._host_filters(need.name, options) if need.count else ()
            filters = (*need.host_filters, *host_filters.effective(more))
            needs.append(dataclasses.replace(need, host_filters=filters))
        all_new = all(p.arrival in (None, Action.CREATE) for p in self.pairs)
        return dataclasses.replace(
            problem,
            needs=tuple(needs),
            constraints=(*problem.constraints, *self._last(problem, options)),
            all_new=all_new,
            all_arrivals=not self.has_other_orders,
        )

    def _last(self, problem: Problem, options: PlanOptions) -> Iterator[Avoid]:
        groups = tuple(n for n, need in enumerate(problem.needs) if need.count)
        if groups and options.last_choice:
            codes = self.columns.mask(options.last_choice).astype(np.int64)
            yield Avoid(
                cause="last choice",
                level=Level("", codes, 2),
                groups=groups,
                weight=PREFERRED,
            )

    def _host_filters(
        self, name: str, options: PlanOptions
    ) -> Iterator[HostFilter]:
        yield from host_filters.turned_down(self.columns, options, name)
        cloud, group = self.now.cloud, self.now.groups[name].server_group
        group = None if group and group.id in self.emptied else group
        if self.frees and group and group.policy is GroupPolicy.AFFINITY:
            # Nova counts the members that are about to leave, too.
            members = (cloud.servers.get(key) for key in group.members)
            if hosts := [host for s in members if s for host in s.hosts]:
                label = f"without a member ({group.cause})"
                yield HostFilter(label, self.columns.mask(hosts), group.cause)
        # What Nova's guards deny to all of them is named by its own reason.
        first, *rest = map(self._reachable, self.arrivals[name])
        yield from (each for each in first if all(each in r for r in rest))
        if (union := self.open_to_group(name)) is None:
            return
        pinned = any(pair.zone for pair in self.arrivals[name])
        label = "the host that it must leave"
        if self._images[name].wanted.mixed:
            label += ", or unsuited to its image or ports"
        yield HostFilter("outside its pinned zone" if pinned else label, union)
