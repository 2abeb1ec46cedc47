"""Hosts with network cards, and Neutron's networks, in a few words."""

from tests.unit import builders as b
from tests.unit.planner import cells

EGRESS = "NET_BW_EGR_KILOBIT_PER_SEC"
PACKETS = "NET_PACKET_RATE_KILOPACKET_PER_SEC"
# Each rack is a segment of `routed`, but for r3.
RACKS = b.racks(3, 2)
SEGMENTS = [
    {"name": rack, "hosts": [f"{rack}-h1", f"{rack}-h2"]}
    for rack in ("r1", "r2")
]
NETWORKS = [
    {"name": "plain", "tunneled": True},
    {"name": "fast", "physnet": "Physnet-1"},
    {"name": "metered", "physnet": "Physnet-1", "qos_policy": "gold"},
    {
        "name": "routed",
        "subnets": [
            {"name": "one", "cidr": "192.0.2.0/25", "segments": ["r1"]},
            {"name": "two", "cidr": "192.0.2.128/25", "segments": ["r2"]},
        ],
    },
]


def networking(**more):
    policies = {"gold": {EGRESS: 600}, "none": {}}
    return {"networks": NETWORKS, "qos_policies": policies, **more}


def routed(**sections):
    sections.setdefault("networking", networking())
    return b.snapshot(RACKS, aggregates=SEGMENTS, **sections)


def vfs(count, cell=0, physnet="physnet-1", kind="VF", **tags):
    tags |= {"physical_network": physnet} if physnet else {}
    pool = {"device": "8086:154c", "type": kind, "tags": tags}
    return pool | {"count": count, "cell": cell}


def with_devices(*pools):
    return cells.host(4, 4) | {"pci": list(pools)}


def traits(vnic_type="NORMAL"):
    return ["CUSTOM_PHYSNET_PHYSNET_1", f"CUSTOM_VNIC_TYPE_{vnic_type}"]


def with_bandwidth(*kbps, vnic_type="NORMAL"):
    """A provider for each card."""
    cards = {
        f"ens{n}": {"capacity": {EGRESS: total}, "traits": traits(vnic_type)}
        for n, total in enumerate(kbps)
    }
    return b.host(providers=cards)


def snapshot(*hosts, **sections):
    """The hosts are h1, h2 and so on."""
    sections.setdefault("networking", networking())
    named = {f"h{n}": host for n, host in enumerate(hosts, 1)}
    return b.snapshot(named, flavors=cells.FLAVORS, **sections)
