"""Nova's fake virt driver, with a settable size and a memory.

The stock driver forgets its guests when the process ends and keeps them on
the source of a live migration. This one behaves like a hypervisor in both.
A server's metadata can make its moves slow or stuck: see
doc/source/contributor/lab.rst.
"""

import functools
import json
import pathlib
import threading
import time

from nova import conf
from nova.compute import power_state
from nova.virt import fake
from oslo_config import cfg

CONF = conf.CONF
CONF.register_opts(
    [cfg.IntOpt(name, min=1) for name in ("vcpus", "memory_mb", "local_gb")],
    group="lab_host",
)

# In seconds.
_TICK = 0.5
_LONGEST = 600
_MEMORY = 2**30


def _pace(instance, what):
    """Return the seconds that a move is to take. Infinity means stuck."""
    word = instance.metadata.get(f"lab:{what}", "0")
    return float("inf" if word == "stuck" else word)


def _saving(method):
    @functools.wraps(method)
    def call_and_save(self, *args, **kwargs):
        result = method(self, *args, **kwargs)
        self._save()
        return result

    return call_and_save


class LabDriver(fake.FakeDriverWithoutFakeNodes):
    def __init__(self, virtapi, read_only=False):
        self.vcpus = CONF.lab_host.vcpus
        self.memory_mb = CONF.lab_host.memory_mb
        self.local_gb = CONF.lab_host.local_gb
        super().__init__(virtapi, read_only)
        self._file = pathlib.Path(CONF.state_path, "guests.json")
        self._file_lock = threading.Lock()
        self._aborted = set()
        if self._file.exists():
            for guest in json.loads(self._file.read_text()):
                self.instances[guest["uuid"]] = fake.FakeInstance(**guest)

    def _save(self):
        with self._file_lock:
            draft = self._file.with_suffix(".new")
            draft.write_text(
                json.dumps([vars(g) for g in list(self.instances.values())])
            )
            draft.replace(self._file)

    def _set_power(self, instance, state):
        self.instances[instance.uuid].state = state
        self._save()

    spawn = _saving(fake.FakeDriver.spawn)
    destroy = _saving(fake.FakeDriver.destroy)
    power_on = _saving(fake.FakeDriver.power_on)
    power_off = _saving(fake.FakeDriver.power_off)
    finish_revert_migration = _saving(fake.FakeDriver.finish_revert_migration)

    def pause(self, instance):
        self._set_power(instance, power_state.PAUSED)

    def unpause(self, instance):
        self._set_power(instance, power_state.RUNNING)

    def suspend(self, context, instance):
        self._set_power(instance, power_state.SUSPENDED)

    def resume(self, context, instance, *args, **kwargs):
        self._set_power(instance, power_state.RUNNING)

    def live_migration(
        self,
        context,
        instance,
        dest,
        post_method,
        recover_method,
        block_migration=False,
        migrate_data=None,
    ):
        seconds, began = _pace(instance, "live-migration"), time.monotonic()
        self._aborted.discard(instance.uuid)
        while (spent := time.monotonic() - began) < seconds:
            if instance.uuid in self._aborted or spent > _LONGEST:
                recover_method(
                    context,
                    instance,
                    dest,
                    migrate_data,
                    migration_status="cancelled",
                )
                return
            migration = migrate_data.migration
            migration.memory_total = _MEMORY
            migration.memory_processed = int(_MEMORY * spent / seconds)
            migration.memory_remaining = _MEMORY - migration.memory_processed
            migration.save()
            time.sleep(_TICK)
        post_method(context, instance, dest, block_migration, migrate_data)

    def live_migration_abort(self, instance):
        self._aborted.add(instance.uuid)

    def migrate_disk_and_power_off(self, context, instance, *args, **kwargs):
        time.sleep(min(_pace(instance, "resize"), _LONGEST))

    def post_live_migration(
        self, context, instance, block_device_info, migrate_data=None
    ):
        self.destroy(context, instance, None)

    def attach_interface(self, context, instance, image_meta, vif):
        # The stock one refuses a port that a deleted guest once had.
        self._interfaces[vif["id"]] = vif

    def detach_interface(self, context, instance, vif):
        self._interfaces.pop(
            vif["id"], None
        )  # unknown after a move or a restart

    def get_available_resource(self, nodename):
        # The stock 0 would be shown as the host's free disk.
        return super().get_available_resource(nodename) | {
            "disk_available_least": None
        }

    def get_host_ip_addr(self):
        return CONF.my_ip
