"""The claims on each host's cells and devices, between reads of them."""

from collections.abc import Mapping

from bayplan.model.builder import CloudBuilder
from bayplan.model.hardware.claim import Claim
from bayplan.model.server import Server
from bayplan.tracker.backlog import Backlog, Kind, Reading, Readings
from bayplan.tracker.hardware import inference
from bayplan.tracker.hosts import Hosts
from bayplan.tracker.server_allocations import BUILDING


class HardwareClaims:
    """Infers claims as servers come and go, until a read corrects them.

    No I/O; used under the tracker's lock.
    """

    def __init__(
        self,
        builder: CloudBuilder,
        hosts: Hosts,
        backlog: Backlog,
        readings: Readings,
    ) -> None:
        self._builder = builder
        self._hosts = hosts
        self._backlog = backlog
        self._readings = readings
        # Whether there is anything to read them from.
        self.readable = False
        self._claims: dict[str, Mapping[str, Claim]] = {}
        self._unexplained: set[str] = set()

    def of(self, host: str) -> Mapping[str, Claim]:
        return self._claims.get(host, {})

    def ask(self, *hosts: str | None) -> None:
        if self.readable:
            for host in filter(None, hosts):
                self._backlog.ask(Kind.HARDWARE, host)

    def ask_unexplained(self) -> None:
        """A host's audit frees what no server has, and notifies nobody."""
        self.ask(*self._unexplained)

    def follow(self, before: Server | None, now: Server | None) -> None:
        """Apply a server's arrival, departure or change of flavor."""
        if not (self.readable or self._builder.fleet.knows_hardware):
            return
        old, new = (set(s.hosts if s else ()) for s in (before, now))
        resized = before and now and before.flavor != now.flavor
        if not (server := now or before):
            return
        for host in old ^ new | ({server.host} if resized else set()):
            if host is None or not (hardware := self._hosts.hardware(host)):
                continue
            self.ask(host)
            claims = dict(self.of(host))
            # A read may have shown the claim before the server was notified.
            if host in old and not (resized and self.readable and host in new):
                claims.pop(server.key, None)
            guest = inference.guest_of(server, self._builder.policy)
            if host in new and guest and server.key not in claims:
                others = claims.values()
                claims[server.key] = inference.arrival(hardware, others, guest)
            self._readings.outdate(Kind.HARDWARE, host, server.key)
            self.replace(host, claims)

    def merge(
        self, host: str, read: Mapping[str, Claim], reading: Reading
    ) -> None:
        """Apply a read, but not to servers that came or went meanwhile."""
        claims, known = dict(read), self.of(host)
        residents = self._builder.residents.get(host, frozenset())
        for key in known.keys() | read.keys():
            if not reading.outdated(Kind.HARDWARE, host, key):
                continue
            if key not in residents:
                claims.pop(key, None)
            elif key in known:
                claims.setdefault(key, known[key])
        hardware = self._hosts.hardware(host)
        for key in sorted(residents):
            server, claim = (
                self._builder.servers[key],
                claims.get(key, Claim()),
            )
            # Nova records a new server's host before its devices.
            if hardware and server.state == BUILDING and not claim.pci:
                guest = inference.guest_of(server, self._builder.policy)
                if guest and guest.cells and not claim.cells:
                    claim = inference.arrival(hardware, claims.values(), guest)
                elif guest:
                    others = claims.values()
                    claim = inference.with_devices(
                        hardware, others, guest, claim
                    )
                claims[key] = claim
        self.replace(host, claims)

    def replace(self, host: str, claims: Mapping[str, Claim]) -> None:
        claims = {key: claim for key, claim in claims.items() if any(claim)}
        self._claims.pop(host, None)
        if claims:
            self._claims[host] = claims
        self._unexplained.discard(host)
        if claims.keys() - self._builder.residents.get(host, frozenset()):
            self._unexplained.add(host)
        self._builder.set_hardware_claims(host, claims)
