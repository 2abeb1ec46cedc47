"""Nova's fake virt driver, with a settable size and a memory.

The stock driver forgets its guests when the process ends and keeps them on
the source of a live migration. This one behaves like a hypervisor in both.
On request its builds and moves are slow or fail: see
doc/source/contributor/lab.rst.
"""

import functools
import json
import pathlib
import threading
import time

import lab_faults
from nova import conf, exception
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


def _behaviour(operation, instance):
    """What the host is set to do, or else what the server asks for."""
    path = pathlib.Path(CONF.state_path, lab_faults.FILE)
    of_host = json.loads(path.read_text()) if path.exists() else {}
    metadata = instance.metadata if instance else {}
    return lab_faults.parse(
        of_host.get(operation) or metadata.get(f"lab:{operation}", "0")
    )


def _succeeds(operation, instance=None):
    """Take the time that was asked for, unless the host is set right."""
    began = time.monotonic()
    while True:
        seconds, fails = _behaviour(operation, instance)
        if time.monotonic() - began >= min(seconds, _LONGEST):
            return not fails
        time.sleep(_TICK)


def _cause(operation):
    return f"{operation} fails on {CONF.host}, as the lab was asked"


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

    _start = _saving(fake.FakeDriver.spawn)
    destroy = _saving(fake.FakeDriver.destroy)
    power_on = _saving(fake.FakeDriver.power_on)
    power_off = _saving(fake.FakeDriver.power_off)
    finish_revert_migration = _saving(fake.FakeDriver.finish_revert_migration)

    def spawn(self, context, instance, *args, **kwargs):
        if not _succeeds("build", instance):
            raise exception.InternalError(_cause("build"))
        self._start(context, instance, *args, **kwargs)

    def pause(self, instance):
        self._set_power(instance, power_state.PAUSED)

    def unpause(self, instance):
        self._set_power(instance, power_state.RUNNING)

    def suspend(self, context, instance):
        self._set_power(instance, power_state.SUSPENDED)

    def resume(self, context, instance, *args, **kwargs):
        self._set_power(instance, power_state.RUNNING)

    def check_can_live_migrate_destination(
        self, context, instance, *args, **kwargs
    ):
        if not _succeeds("incoming"):
            raise exception.MigrationPreCheckError(reason=_cause("incoming"))
        return super().check_can_live_migrate_destination(
            context, instance, *args, **kwargs
        )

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
        def roll_back(status):
            recover_method(
                context, instance, dest, migrate_data, migration_status=status
            )

        began = time.monotonic()
        self._aborted.discard(instance.uuid)
        while True:
            seconds, fails = _behaviour("live-migration", instance)
            if (spent := time.monotonic() - began) >= seconds:
                break
            if instance.uuid in self._aborted or spent > _LONGEST:
                roll_back("cancelled")
                return
            migration = migrate_data.migration
            migration.memory_total = _MEMORY
            migration.memory_processed = int(_MEMORY * spent / seconds)
            migration.memory_remaining = _MEMORY - migration.memory_processed
            migration.save()
            time.sleep(_TICK)
        if fails:
            roll_back("failed")
        else:
            post_method(context, instance, dest, block_migration, migrate_data)

    def live_migration_abort(self, instance):
        self._aborted.add(instance.uuid)

    def migrate_disk_and_power_off(
        self, context, instance, dest, flavor, *args, **kwargs
    ):
        # Nova's API leaves this check to the driver, and libvirt's makes it.
        old = instance.flavor
        root_shrinks = instance.image_ref and flavor.root_gb < old.root_gb
        if root_shrinks or flavor.ephemeral_gb < old.ephemeral_gb:
            reason = "a disk cannot shrink"
        elif not _succeeds("resize", instance):
            reason = _cause("resize")
        else:
            return
        raise exception.InstanceFaultRollback(
            exception.ResizeError(reason=reason)
        )

    def finish_migration(
        self,
        context,
        migration,
        instance,
        disk_info,
        network_info,
        image_meta,
        resize_instance,
        allocations,
        block_device_info=None,
        power_on=True,
        share_info=None,
    ):
        if not _succeeds("finish-resize", instance):
            raise exception.InternalError(_cause("finish-resize"))
        self._arrive(context, instance, power_on)

    def post_live_migration_at_destination(
        self, context, instance, *args, **kwargs
    ):
        self._arrive(context, instance, power_on=True)

    def _arrive(self, context, instance, power_on):
        """The stock driver calls spawn, which here would count as a build."""
        self._start(context, instance, *[None] * 4, power_on=power_on)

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
        # Nova asks as it claims room for a cold migration or an evacuation.
        if not _succeeds("incoming"):
            raise exception.ComputeResourcesUnavailable(
                reason=_cause("incoming")
            )
        return CONF.my_ip
