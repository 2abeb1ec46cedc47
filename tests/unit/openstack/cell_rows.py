"""A cell's database in SQLite, with rows as each release writes them."""

import contextlib
import json
import sqlite3

from bayplan.model.hardware.claim import Usage

COLUMNS = {
    "compute_nodes": "id, uuid, host, hypervisor_hostname, numa_topology, "
    "pci_stats",
    "pci_devices": "compute_node_id, address, parent_addr, vendor_id, "
    "product_id, dev_type, numa_node, status, instance_uuid, extra_info",
    "instances": "uuid, host, node",
    "instance_extra": "instance_uuid, numa_topology, migration_context",
}


def versioned(name, version, **data):
    return {
        "nova_object.name": name,
        "nova_object.version": version,
        "nova_object.data": data,
    }


def host_topology(hardware, claims, version="1.5"):
    usage = Usage.of(hardware, claims)
    cells = [
        versioned(
            "NUMACell",
            version,
            id=cell.id,
            cpuset=list(cell.shared),
            pcpuset=list(cell.dedicated),
            memory=cell.ram_mb,
            cpu_usage=used.shared,
            memory_usage=used.ram_mb,
            pinned_cpus=used.pinned,
            siblings=list(map(list, cell.siblings)),
            mempages=[
                versioned("NUMAPagesTopology", "1.1", used=n, **p._asdict())
                for p, n in zip(cell.pages, used.pages, strict=True)
            ],
            **({} if version == "1.4" else {"socket": cell.socket}),
        )
        for cell, used in zip(hardware.cells, usage.cells, strict=True)
    ]
    return versioned("NUMATopology", "1.2", cells=cells)


def server_topology(claim, version="1.6"):
    cells = [
        versioned(
            "InstanceNUMACell",
            version,
            id=part.cell,
            memory=part.ram_mb,
            pagesize=part.page_kb,
            cpuset=[
                *range(part.shared + len(part.pinned) * (version < "1.5"))
            ],
            cpu_pinning_raw=dict(enumerate(part.pinned)) or None,
            cpuset_reserved=list(part.emulator) or None,
            cpu_policy=("mixed" if part.shared else "dedicated")
            if part.pinned
            else None,
            cpu_thread_policy="isolate" if part.idle else None,
        )
        for part in claim.cells
    ]
    return versioned("InstanceNUMATopology", "1.3", cells=cells)


def pool(address, count, kind="type-PCI", cell=0, **tags):
    tags |= {"dev_type": kind} | ({"address": address} if address else {})
    return versioned(
        "PciDevicePool",
        "1.1",
        vendor_id="8086",
        product_id="154c",
        numa_node=cell,
        count=count,
        tags=tags,
    )


class CellDatabase:
    def __init__(self, path):
        self._path, self.url = path, f"sqlite:///{path}"
        self.clear()

    def execute(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self._path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(statement, values)

    def clear(self):
        for table, columns in COLUMNS.items():
            self.execute(f"DROP TABLE IF EXISTS {table}")
            self.execute(f"CREATE TABLE {table} ({columns}, deleted)")

    def _add(self, table, *values):
        values = [json.dumps(v) if isinstance(v, dict) else v for v in values]
        marks = "?, " * len(values)
        self.execute(f"INSERT INTO {table} VALUES ({marks}0)", *values)

    def host(self, name, topology=None, pools=()):
        self.execute("DELETE FROM compute_nodes WHERE host = ?", name)
        stats = versioned("PciDevicePoolList", "1.1", objects=list(pools))
        self._add("compute_nodes", name, name, name, name, topology, stats)

    def server(self, key, host, topology, old=None, new=None):
        move = new and versioned(
            "MigrationContext",
            "1.2",
            old_numa_topology=old,
            new_numa_topology=new,
        )
        self._add("instances", key, host, host)
        self._add("instance_extra", key, topology, move)

    def device(self, address, user=None, kind="type-PCI", **more):
        """On the host h1."""
        self.execute("DELETE FROM pci_devices WHERE address = ?", address)
        self._add(
            "pci_devices",
            *("h1", address, more.pop("parent", None), "8086", "154c", kind),
            more.pop("cell", 0),
            more.pop("status", "allocated" if user else "available"),
            user,
            more,
        )
