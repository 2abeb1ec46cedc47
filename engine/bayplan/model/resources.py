"""Resource classes and inventories, as Placement defines them."""

from collections.abc import Mapping
from dataclasses import dataclass

VCPU = "VCPU"
PCPU = "PCPU"
MEMORY_MB = "MEMORY_MB"
DISK_GB = "DISK_GB"
# Nova puts these on a host's root provider, and never on a child.
OF_ROOTS = VCPU, PCPU, MEMORY_MB, DISK_GB
# Not a resource class: the key under which a quota counts servers, as does a
# host where Nova limits their number.
INSTANCES = "instances"
# Not a resource class: a server's vCPUs, pinned or not. It is counted where
# some hosts pin from PCPU and others from VCPU.
VCPUS = "vCPUs"
# Not a resource class: the quota on the size of each Nova server group.
GROUP_MEMBERS = "server_group_members"

# Placement's own ceiling for every figure in an inventory or an allocation.
MAX_AMOUNT = 2**31 - 1
# Stands for a quota that a project may have, but that could not be read.
UNREAD_LIMIT = MAX_AMOUNT - 1

Amounts = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Inventory:
    total: int
    reserved: int = 0
    allocation_ratio: float = 1.0
    min_unit: int = 1
    max_unit: int = MAX_AMOUNT
    step_size: int = 1

    @property
    def capacity(self) -> int:
        return int((self.total - self.reserved) * self.allocation_ratio)


def in_placement(amounts: Amounts) -> Amounts:
    """Leave out the counts that Placement does not keep."""
    if INSTANCES not in amounts and VCPUS not in amounts:
        return amounts
    return {c: n for c, n in amounts.items() if c not in (INSTANCES, VCPUS)}


def added(base: Amounts, more: Amounts, times: int = 1) -> dict[str, int]:
    """Return base + times * more, without the keys that come to zero."""
    total = dict(base)
    for name, amount in more.items():
        if result := total.get(name, 0) + times * amount:
            total[name] = result
        else:
            total.pop(name, None)
    return total
