"""The fake Nova, with work that takes long or never ends."""

import dataclasses

from bayplan.openstack.api import Refused
from bayplan.tracker.source import CellDown
from tests.support.fake_nova import FakeNova

GIB = 2**30


@dataclasses.dataclass
class Migration:
    """How a live migration goes. A test changes it as time passes."""

    status: str = "running"
    copied: int = 0
    abortable: bool = True
    aborts: int = 0


class SlowNova(FakeNova):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        # Tasks that Nova begins, and does not end while they are here.
        self.stalled = set()
        self.migration = Migration()
        # The names of servers whose cell is down.
        self.unreachable = set()

    def catch_up(self):
        """Finish all that was stalled."""
        self.stalled.clear()
        for key in list(self.machines):
            self._finish(key)

    def server(self, server_id):
        if self._is_unreachable(server_id):
            raise CellDown("its cell is down")
        return super().server(server_id)

    def get(self, project, path, query):
        match path.split("/")[1:]:
            case ["servers", key] if self._is_unreachable(key):
                return {"server": {"id": key, "status": "UNKNOWN"}}
            case ["servers"]:
                found = super().get(project, path, query)["servers"]
                seen = [s for s in found if not self._is_unreachable(s["id"])]
                return {"servers": seen}
            case ["servers", key, "migrations"]:
                return {"migrations": self._in_progress(self._find(key))}
            case ["os-migrations"] if "status" in query:
                before = self._find(query["instance_uuid"]).before or ()
                rows = [{"id": 1, "source_compute": h} for h in before[:1]]
                return {"migrations": rows}
        return super().get(project, path, query)

    def _is_unreachable(self, key):
        machine = self.machines.get(key)
        return machine is not None and machine.name in self.unreachable

    def _in_progress(self, machine):
        row = {
            "id": 1,
            "status": self.migration.status,
            "memory_total_bytes": GIB,
            "memory_processed_bytes": self.migration.copied,
            "memory_remaining_bytes": max(GIB - self.migration.copied, 0),
        }
        return [row] if machine.task == "os-migrateLive" else []

    def _change(self, project, method, path, body):
        if not path.endswith("/migrations/1"):
            return super()._change(project, method, path, body)
        if self.migration.status == "post-migrating":
            raise Refused("too late", 400)
        self.migration.aborts += 1
        if self.migration.abortable:
            machine = self._find(path.split("/")[2])
            machine.task = machine.finish = None
        return None

    def _finish(self, key):
        if self.machines[key].task not in self.stalled:
            super()._finish(key)

    def _service(self, host):
        state = "up" if self.compute[host].alive else "down"
        return super()._service(host) | {"state": state}

    def _show(self, m):
        names = {"os-migrateLive": "migrating", "resize": "resize_migrating"}
        task = names.get(m.task, m.task)
        return super()._show(m) | {"OS-EXT-STS:task_state": task}
