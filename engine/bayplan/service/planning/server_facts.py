"""What Nova's guards read of a server, and no notification or list tells.

That is its ports and its shares, the image of its root volume, and the
image and pinned zone of a new server. Reading them is too slow for a whole
cloud, so it is done for the servers that a plan would move or change.
"""

import dataclasses
from collections.abc import Iterable, Sequence, Set

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import Unavailable
from bayplan.model.server import Device, Server
from bayplan.model.step import Step
from bayplan.planner.fit import unjudged
from bayplan.planner.verify import operations
from bayplan.service.planning.ports import Ports
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# Only a host with this trait can give a server a share.
_VIRTIO_FS = "COMPUTE_STORAGE_VIRTIO_FS"


class ServerFacts:
    """Serves one request, which is planned again until `learn` says no."""

    def __init__(self, tracker: Tracker, ports: Ports | None) -> None:
        self._tracker, self._ports = tracker, ports
        self._read: set[str] = set()
        self._devices: dict[str, frozenset[Device]] = {}

    def learn(
        self, cloud: Cloud, steps: Iterable[Step], stuck: Iterable[str] = ()
    ) -> bool:
        """Read the steps' servers, and say whether the cloud lacks a fact.

        The `stuck` may be so by ports that they no longer have.
        """
        keys = {step.key or "" for step in steps if operations.of(step)}
        keys.update(key for key in stuck if key in cloud.networking.servers)
        return self.read(cloud, keys)

    def read(self, cloud: Cloud, keys: Set[str]) -> bool:
        """Read these servers, and say whether the cloud lacks a fact."""
        servers = [
            cloud.servers[key]
            for key in sorted(keys - self._read)
            if key in cloud.servers
        ]
        if not (servers and self._ports):
            return False
        self._read |= keys
        found = False
        for read in (self._read_images, self._read_devices):
            try:
                found |= read(cloud, servers)
            except Unavailable as error:
                # Nova refuses what it must, and the other steps go ahead.
                LOG.warning("Planning without all of the facts: %s", error)
        return found or self._ports_differ(cloud, servers)

    def added(self, cloud: Cloud) -> Cloud:
        """Add the devices. The tracker keeps the rest, which cannot change."""
        draft = Draft(cloud)
        for key, devices in self._devices.items():
            if server := cloud.servers.get(key):
                draft.put(dataclasses.replace(server, devices=devices))
        return draft.build()

    def _ports_differ(self, cloud: Cloud, servers: Sequence[Server]) -> bool:
        assert self._ports
        known = self._ports.of(cloud.default_project)
        now = dataclasses.replace(cloud, networking=known)
        return unjudged.segments_unread(now) != unjudged.segments_unread(
            cloud
        ) or any(now.demand_of(s) != cloud.demand_of(s) for s in servers)

    def _read_images(self, cloud: Cloud, servers: Sequence[Server]) -> bool:
        pins = cloud.policy.default_schedule_zone
        unread = [
            server
            for server in servers
            if server.image is None or (pins and not server.pinned_zone)
        ]
        if unread:
            self._tracker.reread(server.key for server in unread)
        now = self._tracker.snapshot().servers
        return any(
            (new.image, new.pinned_zone) != (old.image, old.pinned_zone)
            for old in unread
            if (new := now.get(old.key))
        )

    def _read_devices(self, cloud: Cloud, servers: Sequence[Server]) -> bool:
        assert self._ports
        sharing = [
            server.key
            for server in servers
            if server.host and server.host in cloud.fleet
            if _VIRTIO_FS in cloud.fleet[server.host].traits
        ]
        found = self._ports.read_servers(servers, sharing)
        for key, device in found:
            self._devices[key] = self._devices.get(key, frozenset()) | {device}
        return bool(found)
