"""The fake Nova with cells and devices, and as its own cell database."""

from bayplan.model.cloud import UNREAD
from bayplan.model.hardware import fit
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.tracker.source import HardwareRead
from tests.support.fake_nova import FakeNova


class PinningNova(FakeNova):
    def __init__(self, cloud):
        super().__init__(cloud)
        # By host, server and flavor, since a resize has both of its ends.
        self.claims = {
            (s.host, key.replace("/", "."), s.flavor.name): claim
            for key, s in cloud.servers.items()
            if (claim := cloud.hardware_claim(s.host, key))
        }
        # Whether what a server frees stays taken until `audit`, and whether
        # a read shows it meanwhile.
        self.leaks, self.shows_leaks = False, True
        self._leaked = []

    def audit(self):
        self._leaked.clear()

    def read(self, wanted):
        found = {}
        for host, _ in wanted:
            claims = {}
            for key, claim in self._on(host.name, self.shows_leaks):
                claims[key] = claims.get(key, Claim()).merged(claim)
            hardware = self.cloud.fleet[host.name].hardware
            found[host.name] = HardwareRead(hardware, claims)
        return found

    def send(self, *call):
        answer = super().send(*call)
        self._follow()
        return answer

    def _finish(self, key):
        super()._finish(key)
        self._follow()

    def _takes(self, host, flavor):
        return super()._takes(host, flavor) and bool(self._fit(host, flavor))

    def _on(self, host, leaked=True):
        own = [(k[1], c) for k, c in self.claims.items() if k[0] == host]
        left = [(UNREAD, c) for at, c in self._leaked if leaked and at == host]
        return own + left

    def _fit(self, host, flavor):
        flavor = self.cloud.flavors[flavor]
        if not (guest := self.cloud.demand(flavor, False, None).guest):
            return (Claim(),)
        state = self.cloud.hardware_state(host)
        usage = Usage.of(state.hardware, (c for _, c in self._on(host)))
        return fit.outcomes(state.hardware, state.ratios, usage, guest)

    def _follow(self):
        """Claim for the server that has arrived, or free what one has left."""
        there = {
            (host, m.id, flavor)
            for m in self.machines.values()
            for host, flavor, *_ in ((m.host, m.flavor), m.before or (0, 0))
            if host
        }
        for key in there - self.claims.keys():
            self.claims[key] = self._fit(key[0], key[2])[0]
        for key in self.claims.keys() - there:
            claim = self.claims.pop(key)
            self._leaked += [(key[0], claim)] * self.leaks
