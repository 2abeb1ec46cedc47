"""Each member's current resources, from its record, Neutron and Cinder."""

import dataclasses
from collections.abc import Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.plan import Refusal
from bayplan.model.project_resources import (
    NOTHING,
    MemberResources,
    Network,
    Port,
    ProjectResources,
    Volume,
)


class Unobtainable(Exception):
    """An address or a disk that the manifest asks for is not available."""

    # The existing server that it is for, if there is one.
    key: str | None = None

    def __init__(
        self, code: str, setting: str, message: str, for_tenant: str = ""
    ) -> None:
        self.refusal = Refusal(
            code, message, for_tenant or message, (setting,), minimal=True
        )


class CurrentResources:
    def __init__(self, cloud: Cloud, key: DeploymentKey) -> None:
        own = key.project == cloud.default_project
        self.project_resources = (
            cloud.project_resources if own else ProjectResources()
        )
        self._cloud, self._key = cloud, key
        records = cloud.ledger.member_records(key)
        self.recorded = records.member_resources
        self.awaiting = records.attachments
        servers = cloud.servers_of(key) if self.recorded else ()
        self._servers = {server.member: server.key for server in servers}
        # On record, but gone from the cloud.
        self.lost: set[Port | Volume] = set()
        manifest = cloud.ledger.deployments.get(key)
        self._unrecorded = manifest is None or manifest.absent
        # Ports with a member's labels, whose record may have been lost. They
        # are borrowed, since they may also be copies.
        self.unproven: dict[Member, list[Port]] = {}
        ports: dict[Member, list[Port]] = {}
        for port in self._ports():
            assert port.owner
            ports.setdefault(port.owner, []).append(port)
        volumes = {volume.owner: volume for volume in self._volumes()}
        self.has = {
            member: MemberResources(
                tuple(ports.get(member, ())), volumes.get(member)
            )
            for member in sorted({*ports, *volumes, *self.awaiting})
        }
        self.holders = {t.server for has in self.has.values() for t in has}
        reported = self.project_resources.volumes or ()
        self.orphans = [volume for volume in reported if volume.orphan]

    def network(self, group: str, name: str) -> Network:
        """Look a network up. Raises InvalidInput if unknown or ambiguous."""
        if (known := self.project_resources.networks) is None:
            return Network(name, name)
        found = [each for each in known if name in (each.id, each.name)]
        where = f"groups.{group}.networks"
        if len(found) > 1:
            raise InvalidInput(
                f"{where}: {len(found)} networks are called {name!r}; give a "
                "UUID"
            )
        if not found:
            hint = suggestion(name, (each.name for each in known))
            raise InvalidInput(f"{where}: no network {name!r}{hint}")
        return found[0]

    def is_with_owner(self, volume: Volume) -> bool:
        server = self._cloud.servers.get(volume.server or "")
        return server is not None and server.member == volume.owner

    def _ports(self) -> Iterator[Port]:
        reported = [
            dataclasses.replace(port, server=self._if_exists(port.server))
            for port in self.project_resources.ports or ()
            if port.owner and port.owner.deployment == self._key.name
        ]
        labelled: dict[tuple[Member, str], list[Port]] = {}
        for port in reported:
            assert port.owner
            labelled.setdefault((port.owner, port.network), []).append(port)
        proven: dict[Member, list[Port]] = {}
        for (member, _), ports in labelled.items():
            ours = self._proven(member, ports)
            yield from ours
            proven.setdefault(member, []).extend(ours)
            if self._unrecorded:
                others = (port for port in ports if port not in ours)
                self.unproven.setdefault(member, []).extend(others)
        for member, resources in self.recorded.items():
            for port in resources.ports:
                if self.project_resources.ports is None:
                    server = self._servers.get(member)
                    yield dataclasses.replace(port, server=server)
                elif not any(map(port.is_same, proven.get(member, ()))):
                    self.lost.add(port)
                    yield port

    def _proven(self, member: Member, ports: list[Port]) -> list[Port]:
        """Return a member's real ports: anyone can copy a port's labels."""
        had = self.recorded.get(member, NOTHING).ports
        if had := tuple(p for p in had if p.network == ports[0].network):
            return [p for p in ports if any(map(p.is_same, had))]
        if len(ports) == 1 and ports[0].id is None:
            # It was being made, or is from a snapshot without UUIDs.
            return ports
        return [
            port
            for port in ports
            if port.server
            and (self._unrecorded or port.id is None)
            and self._cloud.servers[port.server].member == member
        ]

    def _volumes(self) -> Iterator[Volume]:
        """Yield the members' volumes; a member's last one takes precedence.

        A copy counts only if its owner's server has it, or it is on record.
        """
        reported = self.project_resources.volumes
        known = {volume.id for volume in reported or ()}
        for member, resources in self.recorded.items():
            if (volume := resources.volume) is None:
                continue
            server = self._servers.get(member)
            if reported is None:
                yield dataclasses.replace(volume, server=server)
            elif volume.id not in known:
                self.lost.add(volume)
                yield volume
        for volume in sorted(reported or (), key=self._evidence):
            attached, on_record = self._evidence(volume)
            ours = attached or on_record or not volume.copy
            here = volume.owner.deployment == self._key.name
            if ours and here and not volume.orphan:
                server = self._if_exists(volume.server)
                yield dataclasses.replace(volume, server=server)

    def _evidence(self, volume: Volume) -> tuple[bool, bool]:
        """Say whether its owner has it, and whether it is on record."""
        recorded = self.recorded.get(volume.owner, NOTHING).volume
        on_record = recorded is not None and recorded.id == volume.id
        return self.is_with_owner(volume), on_record

    def _if_exists(self, server: str | None) -> str | None:
        return server if server in self._cloud.servers else None
