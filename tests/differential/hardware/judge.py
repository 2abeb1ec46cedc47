"""Adds Nova's answer to each boot of the cases on stdin, one to a line.

It runs on the lab's Python, and needs no service and nothing of Bayplan's.
"""

import json
import logging
import sys
import warnings

with warnings.catch_warnings(record=True):
    from nova import conf, exception, objects

    objects.register_all()
    from nova.pci import request as pci_request
    from nova.pci import stats as pci_stats
    from nova.scheduler import utils as scheduling
    from nova.virt import hardware

KIB = {"4K": 4, "2M": 2 * 1024, "1G": 1024 * 1024}
NAMES = {kib: name for name, kib in KIB.items()}
SERVER = "00000000-0000-0000-0000-000000000001"


class Refused(Exception):
    """Its argument says which part of Nova refused."""


def stored(versioned):
    """Nova's services pass objects as JSON, which may reorder their sets."""
    text = json.dumps(versioned.obj_to_primitive())
    return type(versioned).obj_from_primitive(json.loads(text))


def topology(numa):
    cells = []
    for at, cell in enumerate(numa["cells"]):
        pages = [
            objects.NUMAPagesTopology(size_kb=KIB[name], used=0, **counts)
            for name, counts in cell["pages"].items()
        ]
        socket = cell["socket"]
        cells.append(
            objects.NUMACell(
                id=cell.get("id", at),
                socket=None if socket == "unknown" else socket,
                memory=cell["ram_mb"],
                cpuset=set(cell["shared"]),
                pcpuset=set(cell["dedicated"]),
                siblings=[set(core) for core in cell["siblings"]],
                mempages=pages,
                memory_usage=0,
                cpu_usage=0,
                pinned_cpus=set(),
            )
        )
    return objects.NUMATopology(cells=cells)


def identity(device, type_key):
    vendor, product = device["device"].split(":")
    found = {"vendor_id": vendor, "product_id": product}
    if device["type"] != "any":
        found[type_key] = f"type-{device['type']}"
    return found


def configure(case):
    aliases = [
        json.dumps(
            identity(each, "device_type")
            | {"name": name, "numa_policy": each["numa_policy"]}
        )
        for name, entries in case["pci_aliases"].items()
        for each in entries
    ]
    conf.CONF.set_override("alias", aliases, "pci")
    pci_request.get_alias_from_config.cache_clear()
    pack = case["host"]["numa"]["fill"] == "pack"
    option = "packing_host_numa_cells_allocation_strategy"
    conf.CONF.set_override(option, pack, "compute")


def request_for(boot):
    given = boot["flavor"]
    flavor = objects.Flavor(
        vcpus=given["vcpus"],
        memory_mb=given["ram_mb"],
        extra_specs=given["extra_specs"],
        **dict.fromkeys(("root_gb", "ephemeral_gb", "swap"), 0),
    )
    try:
        image = objects.ImageMeta.from_dict({"properties": boot["image"]})
        affinity = hardware.get_pci_numa_policy_constraint(flavor, image)
        cells = hardware.numa_get_constraints(flavor, image)
        devices = pci_request.get_pci_requests_from_flavor(flavor, affinity)
    except (exception.NovaException, ValueError):
        raise Refused("invalid") from None
    return objects.RequestSpec(
        instance_uuid=SERVER,
        flavor=flavor,
        image=image,
        numa_topology=cells,
        pci_requests=devices,
        request_level_params=objects.RequestLevelParams(),
        requested_resources=[],
    )


class Host:
    def __init__(self, case):
        self.given, self.filters = case["host"], case["filters"]
        self.numa = topology(self.given["numa"])
        # By the number of its boot: resources, fitted cells and devices.
        self.servers = {}

    def boot(self, number, boot):
        if gone := self.servers.pop(boot.get("deletes"), None):
            self.charge(gone[1], free=True)
        spec = request_for(boot)
        resources, requests = self.allocate(spec), spec.pci_requests.requests
        stats, fitted = self.devices(), None
        if not stats.support_requests(requests, None):
            raise Refused("pci")
        if spec.numa_topology:
            fitted = hardware.numa_fit_instance_to_host(
                self.numa,
                spec.numa_topology,
                None,
                self.limits(),
                requests,
                stats,
            )
            if not fitted:
                raise Refused("numa")
            self.charge(fitted)
        stats.apply_requests(requests, None, fitted.cells if fitted else None)
        left = {pool["at"]: pool["count"] for pool in stats.pools}
        devices = [
            pool["at"]
            for pool in self.devices().pools
            for _ in range(pool["count"] - left.get(pool["at"], 0))
        ]
        self.servers[number] = resources, fitted, devices
        cells = [describe(cell) for cell in fitted.cells] if fitted else []
        found = {"resources": resources, "cells": cells, "pci": devices}
        return {"result": "built"} | {k: v for k, v in found.items() if v}

    def charge(self, fitted, free=False):
        try:
            numa = hardware.numa_usage_from_instance_numa(
                self.numa, fitted, free
            )
        except exception.NovaException:
            raise Refused("claim") from None
        self.numa = stored(numa)

    def limits(self):
        if "NUMATopologyFilter" not in self.filters:
            return None
        cpus, ram = map(self.given["capacity"].get, ("VCPU", "MEMORY_MB"))
        return objects.NUMATopologyLimits(
            cpu_allocation_ratio=cpus["allocation_ratio"] if cpus else 1,
            ram_allocation_ratio=ram["allocation_ratio"],
        )

    def devices(self):
        stats = pci_stats.PciDeviceStats(self.numa)
        taken = [at for _, _, own in self.servers.values() for at in own]
        for at, pool in enumerate(self.given["pci"]):
            if count := pool["count"] - taken.count(at):
                more = {"numa_node": pool["cell"], "count": count, "at": at}
                stats.pools.append(identity(pool, "dev_type") | more)
        return stats

    def allocate(self, spec):
        """Answer the scheduler's query and, for a pinned server, its next."""
        traits = set(self.given["traits"])
        for translate in (True, False):
            query = scheduling.ResourceRequest.from_request_spec(
                spec, enable_pinning_translate=translate
            )
            resources = dict(query.merged_resources())
            forbidden = query.get_request_group(None).forbidden_traits
            if (
                traits.issuperset(query.all_required_traits)
                and traits.isdisjoint(forbidden)
                and all(self.has(*each) for each in resources.items())
            ):
                return resources
            if not query.cpu_pinning_requested:
                break
        raise Refused("placement")

    def has(self, name, amount):
        if (inventory := self.given["capacity"].get(name)) is None:
            return False
        used = sum(own.get(name, 0) for own, _, _ in self.servers.values())
        room = inventory["total"] * inventory["allocation_ratio"] - used
        return amount <= min(room, inventory["max_unit"])


def describe(cell):
    pinned = (cell.cpu_pinning or {}).values()
    found = {
        "pinned": hardware.format_cpu_spec(set(pinned)),
        "emulator": hardware.format_cpu_spec(cell.cpuset_reserved or set()),
        "page": NAMES.get(cell.pagesize),
    }
    return {"cell": cell.id} | {key: found[key] for key in found if found[key]}


def main():
    logging.disable()
    conf.CONF([], default_config_files=[], default_config_dirs=[])
    for case in map(json.loads, sys.stdin):
        configure(case)
        host = Host(case)
        host.numa = stored(host.numa)
        for number, boot in enumerate(case["boots"]):
            try:
                boot["nova"] = host.boot(number, boot)
            except Refused as refusal:
                boot["nova"] = {"result": refusal.args[0]}
        print(json.dumps(case))


if __name__ == "__main__":
    main()
