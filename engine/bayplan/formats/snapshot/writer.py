"""Writes a Cloud as a snapshot document that gives the same plans."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from bayplan.formats import (
    VERSION,
    Doc,
    filled,
    hold,
    manifest,
    member_records,
    networking,
    project_resources,
    stack_record,
)
from bayplan.formats import group as group_format
from bayplan.formats.hardware import host as host_hardware
from bayplan.formats.snapshot import hardware_claims, load, providers
from bayplan.model import demands, port_demands
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Host
from bayplan.model.image import Image
from bayplan.model.networking import Networking
from bayplan.model.resources import MAX_AMOUNT, Amounts, added, in_placement
from bayplan.model.server import Server
from bayplan.model.stack_record import StackPolicy


def write(cloud: Cloud) -> Doc:
    """Write a cloud in a stable order, leaving out what is the default."""
    ledger, has_hardware = cloud.ledger, cloud.fleet.knows_hardware
    stated, unusual = hardware_claims.write(cloud)
    doc = {
        "version": VERSION,
        "flavors": {
            name: _settings(flavor, "name")
            for name, flavor in sorted(cloud.flavors.items())
        },
        "hosts": {
            host.name: _host(host, has_hardware) for host in cloud.fleet.hosts
        },
    }
    optional = {
        "sharing_providers": providers.write_sharing(cloud.fleet),
        "unlisted_hosts": _unlisted_hosts(cloud),
        "aggregates": [_settings(a) for a in cloud.fleet.aggregates],
        "servers": [
            _server(cloud.servers[key], cloud.flavors) | stated.get(key, {})
            for key in sorted(cloud.servers)
        ],
        "allocations": _unusual_allocations(cloud),
        hardware_claims.SECTION: unusual,
        "server_groups": _server_groups(cloud),
        "deployments": [
            manifest.write(deployment) | {"project": deployment.project}
            for _, deployment in sorted(ledger.deployments.items())
        ],
        "rosters": [
            {"deployment": key.name, "project": key.project}
            | member_records.dump(r)
            for key, r in sorted(ledger.all_member_records.items())
        ],
        "holds": [hold.write(h) for _, h in sorted(ledger.holds.items())],
        "known_images": {
            name: _settings(image)
            for name, image in sorted(cloud.project_resources.images.items())
        },
        "quotas": {p: dict(q) for p, q in sorted(cloud.quotas.items())},
        "policy": _settings(cloud.policy, "pci_aliases")
        | {"filters": sorted(cloud.policy.filters)},
    }
    doc |= filled(optional)
    if (aliases := cloud.policy.pci_aliases) is not None:
        doc["pci_aliases"] = host_hardware.write_aliases(aliases)
    elif has_hardware:
        doc["pci_aliases"] = host_hardware.UNKNOWN
    if cloud.lists_server_groups:
        doc.setdefault("server_groups", [])
    if cloud.images is not None:
        images = {n: _plain(cloud.images[n]) for n in sorted(cloud.images)}
        doc["images"] = images if any(cloud.images.values()) else list(images)
    if cloud.microversion:
        doc["compute_microversion"] = "{}.{}".format(*cloud.microversion)
    if cloud.heat != StackPolicy():
        doc["heat"] = stack_record.write_policy(cloud.heat)
    doc |= project_resources.write(cloud.project_resources)
    # That nothing matters is news only where Nova's prefilter says otherwise.
    asks = cloud.policy.query_placement_for_routed_network_aggregates
    idle = Networking(), Networking(limits_hosts=None if asks else False)
    if cloud.networking not in idle:
        doc["networking"] = networking.write(cloud.networking)
    if cloud.load:
        doc["load"] = load.write(cloud.load, cloud)
    if cloud.default_project != DEFAULT_PROJECT:
        doc["default_project"] = cloud.default_project
    return doc


def _settings(value: Any, *apart: str) -> Doc:
    """Write a model value's fields that differ from their defaults."""
    return {
        name: _plain(found)
        for name, default in _defaults(value.__class__)
        if name not in apart and (found := getattr(value, name)) != default
    }


@functools.cache
def _defaults(sort: Any) -> list[tuple[str, object]]:
    return [
        (f.name, f.default_factory())
        if callable(f.default_factory)
        else (f.name, f.default)
        for f in dataclasses.fields(sort)
    ]


def _plain(value: object) -> object:
    match value:
        case str():
            return str(value)
        case frozenset():
            return sorted(map(str, value))
        case Image():
            return _settings(value)
        case tuple():
            return list(value)
        case Mapping():
            return dict(value)
    return value


def _host(host: Host, has_hardware: bool) -> Doc:
    tree = "inventories", "nested_classes", "nested_traits", "providers"
    doc = _settings(host, "name", "hardware", *tree)
    doc |= providers.write_host(host)
    for each in doc["capacity"].values():
        if isinstance(each, dict) and each.get("allocation_ratio", 1) > 1:
            each.setdefault("max_unit", MAX_AMOUNT)
    if not has_hardware:
        return doc
    if host.hardware:
        return doc | host_hardware.write(host.hardware)
    return doc | {"numa": host_hardware.UNKNOWN}


def _server(server: Server, flavors: Mapping[str, Flavor]) -> Doc:
    doc = _settings(server, "key", "flavor", "member", "applied")
    flavor, member = server.flavor, server.member
    current = _is_current(flavor, flavors.get(flavor.name))
    doc["flavor"] = flavor.name if current else _settings(flavor)
    if server.key != server.label:
        doc["uuid"] = server.key
    if member:
        doc["deployment"] = member.deployment
        if member.name != server.name:
            doc["member"] = member.name
        if server.applied:
            doc["applied"] = group_format.write(server.applied)
    return doc


def _is_current(own: Flavor, listed: Flavor | None) -> bool:
    # Nova tells neither the id of a server's flavor nor who may use it.
    return own is listed or (
        listed is not None
        and own.id in (None, listed.id)
        and (own.size, own.extra_specs) == (listed.size, listed.extra_specs)
    )


def _unlisted_hosts(cloud: Cloud) -> list[str]:
    named = {*cloud.residents, *cloud.allocations}
    named.update(*(aggregate.hosts for aggregate in cloud.fleet.aggregates))
    for held in cloud.ledger.holds.values():
        named.update(slot.host for slot in held.slots)
    fleet = cloud.fleet
    return sorted(named.difference(fleet.position, fleet.sharing_providers))


def _unusual_allocations(cloud: Cloud) -> Doc:
    """Write the usage that is not simply each server's flavor."""
    unusual: dict[str, Doc] = defaultdict(dict)
    for host in sorted({*cloud.residents, *cloud.allocations}):
        residents = cloud.residents.get(host, frozenset())
        for key in sorted(cloud.occupants(host)):
            actual = in_placement(cloud.allocations.get(host, {}).get(key, {}))
            server = cloud.servers[key] if key in residents else None
            usual: Amounts = {}
            if server:
                usual = demands.allocation_of(
                    cloud.policy, server, cloud.fleet.get(host)
                )
                usual = added(
                    usual, port_demands.guaranteed(cloud.networking, server)
                )
            if actual != usual:
                unusual[host][key] = dict(actual)
    return dict(unusual)


def _server_groups(cloud: Cloud) -> list[Doc]:
    present = set(cloud.servers).union(*cloud.allocations.values())
    return [
        _settings(dataclasses.replace(group, members=group.members & present))
        for _, group in sorted(cloud.server_groups.items())
    ]
