"""Hosts as JSON, for listings."""

from bayplan.formats import Doc, filled
from bayplan.formats.hardware import claim, load
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Host


def write(cloud: Cloud, host: Host) -> Doc:
    """Return a host's state and load. `servers` is their number."""
    at = cloud.fleet.position[host.name]
    classes, held = host.inventories, cloud.ledger.held
    return {
        "name": host.name,
        "state": host.state.value,
        "topology": dict(host.topology),
        "capacity": {name: i.capacity for name, i in classes.items()},
        "used": {
            name: int(cloud.used[name][at]) if name in cloud.used else 0
            for name in classes
        },
        "held": {
            name: held.get(name, {}).get(host.name, 0) for name in classes
        },
        "servers": len(cloud.residents.get(host.name, ())),
        **filled({"cells": load.write(cloud, host.name)}),
    }


def write_in_full(cloud: Cloud, host: Host) -> Doc:
    """Add what a listing leaves out, and all that takes room on the host."""
    allocations = cloud.allocations.get(host.name, {})
    consumers = []
    for key in sorted(cloud.occupants(host.name)):
        server = cloud.servers.get(key)
        consumer = {
            "id": key,
            "server": server and server.label,
            "project": server and server.project,
            "resources": dict(allocations.get(key, {})),
            **claim.summary(cloud.hardware_claim(host.name, key)),
        }
        consumers.append(consumer)
    return write(cloud, host) | {
        "uuid": host.uuid,
        "traits": sorted(host.traits),
        "aggregates": [a.name for a in cloud.fleet.aggregates_of(host.name)],
        "consumers": consumers,
        **filled({"inferred": host.hardware and not host.hardware.exact}),
    }
