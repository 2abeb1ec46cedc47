"""An engine beside a Nova that gives cells to servers as they arrive."""

import dataclasses
import uuid

from bayplan.formats import snapshot
from bayplan.model.hardware.state import HardwareState
from tests.unit.planner.stacks.test_host_order import cloud_doc
from tests.unit.service.heat.test_stacks import StackCase
from tests.unit.service.story import instance


class CellsCase(StackCase):
    """Each host has two cells, each with 8 CPUs to pin and a GPU."""

    def start(self, hosts=1):
        super().start(doc := cloud_doc(hosts))
        self.nova, self.claims = snapshot.read(doc), {}
        tracked = self.engine.tracker.snapshot
        self.patch(
            self.engine.tracker,
            "snapshot",
            lambda: dataclasses.replace(
                tracked(), hardware_claims=self.claims
            ),
        )

    def size(self, flavor):
        return {"name": flavor, **self.cloud["flavors"][flavor]}

    def land(self, host, flavor, member=None, key=None, state="active"):
        """Fail the test unless Nova has cells for it."""
        key, own = key or str(uuid.uuid4()), self.claims.get(host, {})
        size = self.nova.flavor(flavor)
        cells = HardwareState.of(
            self.nova.fleet[host].hardware, None, own.values()
        )
        claim = cells.claim_for(self.nova.demand(size, False, None).guest)
        self.assertIsNotNone(claim, f"{flavor} does not fit {host}")
        self.claims = self.claims | {host: own | {key: claim}}
        self.tell(host, flavor, member, key, state)
        return key

    def tell(self, host, flavor, member, key, state):
        payload = instance(host, member, key=key, state=state)
        size = self.nova.flavor(flavor)
        payload["nova_object.data"]["flavor"]["nova_object.data"] |= {
            "name": flavor,
            "vcpus": size.vcpus,
            "memory_mb": size.ram_mb,
            "root_gb": size.disk_gb,
            "extra_specs": dict(size.extra_specs),
        }
        self.embedded.notify("instance.update", payload)
        self.engine.reconciler.settle()
        self.engine.stacks.settle()
