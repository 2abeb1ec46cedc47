"""Answers Nova's filter: which of its candidates one server may use."""

import dataclasses
import time
import weakref
from collections.abc import Mapping, Sequence

from bayplan.executor.errands import under_way
from bayplan.model.berths import StackRecord
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Fleet
from bayplan.model.run import StepStatus
from bayplan.model.server import Server
from bayplan.planner import screening
from bayplan.planner.budget import Budget
from bayplan.service.adviser import Adviser
from bayplan.service.asker import SEARCH, Asker
from bayplan.service.recorder import Recorder
from bayplan.service.spare_room import SpareRoom
from bayplan.service.stacks import Stacks
from bayplan.service.usher import Usher


class Gate:
    def __init__(
        self, recorder: Recorder, adviser: Adviser, stacks: Stacks
    ) -> None:
        self._books, self._adviser = recorder.books, adviser
        self._usher = Usher(recorder, adviser, stacks)
        self._spare = SpareRoom()
        self._names: weakref.WeakKeyDictionary[
            Fleet, dict[tuple[str, str], str]
        ] = weakref.WeakKeyDictionary()

    def filter(
        self, asker: Asker, services: Sequence[str], nodes: Sequence[str]
    ) -> list[int]:
        """Return the positions of the candidates that it may use."""
        self._adviser.require_fresh()
        cloud = self._adviser.view(asker.project, None).cloud
        names = self._names_in(cloud.fleet)
        offered = [
            names.get(pair, pair[0])
            for pair in zip(services, nodes, strict=True)
        ]
        server = cloud.servers.get(asker.server)
        if planned := self._on_its_way(asker).intersection(offered):
            allowed = planned
        elif record := self._stack_of(asker, server):
            host = self._usher.host_for(asker, record.id, set(offered))
            allowed = {host} if host else set()
        elif server and server.deployment:
            allowed = self._for_member(cloud, asker, server, set(offered))
        else:
            allowed = self._for_stranger(cloud, asker, set(offered))
        return [at for at, name in enumerate(offered) if name in allowed]

    def _on_its_way(self, asker: Asker) -> set[str]:
        """Return where a plan is moving the server at this moment."""
        books = self._books
        if not books.runs:
            return set()
        with books.locked():
            moves = under_way(map(books.journal, books.runs))
        return {m.host for m in moves if m.host and m.key == asker.server}

    def _stack_of(
        self, asker: Asker, server: Server | None
    ) -> StackRecord | None:
        book = self._books.stacks
        # It has no hints if it was built before Heat was set to give them.
        record = (
            book.get(server.deployment)
            if server and server.deployment
            else None
        )
        if record and asker.server in record.servers:
            return record
        record = book.by_id(asker.hint("heat_root_stack_id"))
        own = record and record.key.project == asker.project
        # Heat allows no empty name, so such a path is the tenant's invention.
        return record if own and all(asker.path.split("/")) else None

    def _for_member(
        self, cloud: Cloud, asker: Asker, server: Server, offered: set[str]
    ) -> set[str]:
        """A manifest's server goes where its step says, or its rules allow."""
        key, member = server.deployment, server.member
        assert key and member
        manifest = cloud.ledger.deployments.get(key)
        with self._books.locked():
            if run := self._books.first_run(key):
                for entry in self._books.journal(run.id).having(
                    StepStatus.STARTED
                ):
                    step = entry.step
                    if step.server == str(member) and step.host in offered:
                        return {step.host or ""}
                manifest = run.deployment
        if asker.named and not server.host and key in cloud.ledger.holds:
            return self._for_stranger(cloud, asker, offered)
        if manifest is None or member.group not in manifest.on_hosts().groups:
            return self._for_stranger(cloud, asker, offered)
        budget = Budget(SEARCH, time.monotonic)
        offered &= screening.within_rules(cloud, manifest, server, budget)
        ledger = cloud.ledger.without_hold(key)
        return self._spare.unheld(
            dataclasses.replace(cloud, ledger=ledger), asker, offered
        )

    def _for_stranger(
        self, cloud: Cloud, asker: Asker, offered: set[str]
    ) -> set[str]:
        # Whoever fills a hold names the host, before the server can be seen.
        for key, hold in cloud.ledger.holds.items() if asker.named else ():
            own = offered.intersection(slot.host for slot in hold.slots)
            if own and key.project == asker.project:
                return own
        return self._spare.unheld(
            cloud, asker, offered - screening.exclusive_hosts(cloud)
        )

    def _names_in(self, fleet: Fleet) -> Mapping[tuple[str, str], str]:
        """Return the names of hosts that Nova knows by other names."""
        if fleet.origin not in self._names:
            self._names[fleet.origin] = {
                (host.service or host.name, host.node or host.name): host.name
                for host in fleet.hosts
                if host.service or host.node
            }
        return self._names[fleet.origin]
