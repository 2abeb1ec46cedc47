"""Says when a stack's server may go to its planned host.

Nova chooses cells as servers arrive, so unlike ones go to a host in turn.
"""

import dataclasses
import datetime
from collections.abc import Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.hardware.guest import Guest
from bayplan.model.ledger import Ledger, Slot
from bayplan.model.stack_record import PlannedHost, StackRecord
from bayplan.planner import hold_slots
from bayplan.planner.stacks import host_order
from bayplan.planner.stacks.precedence import Precedence
from bayplan.service.scheduler.request_spec import CLAIM
from bayplan.service.state import stack_cache

_Hosts = dict[str, PlannedHost]


class Turns:
    """For the server at one path of a record, whose slot `is_ordered`."""

    def __init__(
        self,
        cloud: Cloud,
        record: StackRecord,
        path: str,
        now: datetime.datetime,
    ) -> None:
        ledger = cloud.ledger.without_hold(record.key)
        self._cloud = dataclasses.replace(cloud, ledger=ledger)
        self._record, self._path, self._now = record, path, now
        self._own = own = record.planned_hosts[path]
        coming = stack_cache.coming(cloud, record.planned_hosts)
        # A server that Heat has begun, and that has not come, is given up on.
        since = now - datetime.timedelta(seconds=CLAIM)
        self._under_way = [
            each.slot
            for other, each in coming.items()
            if other != path
            and each.slot.host == own.slot.host
            and each.started_at
            and each.started_at > since
        ]
        waiting = {
            other: each.slot
            for other, each in (coming | {path: own}).items()
            if other == path or not each.started_at
        }
        self._queues = host_order.by_host(cloud, waiting)
        self._queue = self._queues.pop(own.slot.host)

    def start(self) -> _Hosts | None:
        """Return the stack's planned hosts once it has begun; None to wait.

        If its host can no longer take it, it has no planned host among them.
        """
        path, guest = self._path, self._own.slot.guest
        assert guest
        if any(slot.guest != guest for slot in self._under_way):
            return None
        queue, leaving = self._queue, self._leaving()
        if not self._under_way:
            first = {path: queue[path]} | queue
            if found := host_order.replayed(self._cloud, first, leaving):
                return self._started(found)
            queue = self._queue_now(leaving)
        ahead = list(queue)[: list(queue).index(path)]
        if any(queue[other].guest != guest for other in ahead):
            return None
        if not self._under_way and self._cannot_fit(guest):
            hosts = self._record.planned_hosts
            return {p: each for p, each in hosts.items() if p != path}
        # It changes places with like servers, so the claims keep their order.
        return self._started(
            {
                other: dataclasses.replace(queue[other], claim=slot.claim)
                for other, slot in zip(
                    {path: None} | queue, queue.values(), strict=True
                )
            }
        )

    def _cannot_fit(self, guest: Guest) -> bool:
        """Other holds are left out: their servers count twice as they land."""
        unheld = dataclasses.replace(self._cloud, ledger=Ledger())
        state = unheld.hardware_state(self._own.slot.host)
        inferred = state.hardware and not state.hardware.exact
        return not inferred and state.after(guest) is None

    def _queue_now(self, leaving: Mapping[str, str]) -> dict[str, Slot]:
        """Order the host anew if its cells are no longer as was planned."""
        cloud, queue = self._cloud, self._queue
        if found := host_order.replayed(cloud, queue, leaving):
            return found
        record = self._record
        precedence = Precedence(
            record.planned_hosts, record.templates.wanted.requires
        )
        for others in self._queues.values():
            precedence.add_order(others)
        return host_order.of_host(cloud, queue, precedence, leaving) or queue

    def _leaving(self) -> dict[str, str]:
        record = self._record
        current = record.current
        wanted = record.fresh | {
            s.path for s in record.templates.wanted.servers
        }
        return {
            uuid: path
            for uuid, path in record.servers.items()
            if uuid != current[path]
            or path not in wanted
            or (
                (planned := record.planned_hosts.get(path))
                and (planned.source or planned.server != uuid)
            )
        }

    def _started(self, queue: Mapping[str, Slot]) -> _Hosts:
        hosts = dict(self._record.planned_hosts)
        for turn, (path, slot) in enumerate(queue.items()):
            hosts[path] = dataclasses.replace(
                hosts[path], slot=slot, turn=turn
            )
        own = dataclasses.replace(hosts[self._path], started_at=self._now)
        return hosts | {self._path: own}


def must_wait_for_its_turn(
    cloud: Cloud, planned: PlannedHost, now: datetime.datetime
) -> bool:
    """A turn lapses unless Nova schedules the server soon after."""
    began = planned.started_at
    has_turn = began and (
        planned.server or (now - began).total_seconds() < CLAIM
    )
    return hold_slots.is_ordered(cloud, planned.slot) and not has_turn


def may_go_elsewhere(
    cloud: Cloud, hosts: Mapping[str, PlannedHost], path: str
) -> bool:
    """Say whether the rest of a host's order works without one server."""
    own = hosts[path].slot
    return not hold_slots.is_ordered(cloud, own) or all(
        each.slot.guest in (None, own.guest)
        for each in hosts.values()
        if each.slot.host == own.host and not each.started_at
    )


def has_waited_enough(planned: PlannedHost, now: datetime.datetime) -> bool:
    """It waits for half of the time that the stack had left."""
    since, end = planned.waiting_since, planned.expires_at
    return bool(since and end and now - since >= end - now)
