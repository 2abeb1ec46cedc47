"""An engine whose tracker gives cells to servers as they arrive."""

import uuid

from tests.unit.planner.stacks.test_host_order import cloud_doc
from tests.unit.service.heat.test_stacks import StackCase
from tests.unit.service.story import instance


class CellsCase(StackCase):
    """Each host has two cells, each with 8 CPUs to pin and a GPU."""

    def start(self, hosts=1):
        super().start(cloud_doc(hosts))

    def size(self, flavor):
        return {"name": flavor, **self.cloud["flavors"][flavor]}

    def claim(self, host, key):
        return self.engine.tracker.snapshot().hardware_claim(host, key)

    def land(self, host, flavor, member=None, key=None, state="active"):
        """Fail the test unless Nova has cells for it."""
        key = key or str(uuid.uuid4())
        self.tell(host, flavor, member, key, state)
        self.assertIsNotNone(self.claim(host, key), f"{flavor} does not fit")
        return key

    def tell(self, host, flavor, member, key, state, sender=None):
        payload = instance(host, member, key=key, state=state)
        size = self.engine.tracker.snapshot().flavor(flavor)
        payload["nova_object.data"]["flavor"]["nova_object.data"] |= {
            "name": flavor,
            "vcpus": size.vcpus,
            "memory_mb": size.ram_mb,
            "root_gb": size.disk_gb,
            "extra_specs": dict(size.extra_specs),
        }
        if sender:
            self.embedded.notify(
                "instance.create.start", payload, f"nova-compute:{sender}"
            )
        else:
            self.embedded.notify("instance.update", payload)
        self.engine.reconciler.settle()
        self.engine.stacks.settle()
