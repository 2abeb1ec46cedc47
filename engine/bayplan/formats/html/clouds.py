"""A snapshot as a page."""

from collections import Counter
from collections.abc import Mapping

from bayplan.formats import Doc
from bayplan.formats.html import hosts, page
from bayplan.formats.html.hosts import Marks, Tag
from bayplan.formats.text.layout import counted
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.moves import RuleKey


def write(cloud: Cloud, origin: str = "") -> str:
    states = Counter(host.state for host in cloud.fleet.hosts)
    not_up = [f"{n:,} {s}" for s, n in states.items() if s != HostState.UP]
    view = page.ViewModel(
        "Cloud",
        ", ".join(not_up),
        "warn",
        size(cloud),
        [],
        [_resources(cloud)],
        hosts.of_cloud(cloud, residents(cloud, {})),
    )
    return page.write(view, origin)


def size(cloud: Cloud) -> str:
    fleet = cloud.fleet
    counts = {
        "zone": len(fleet.domains(ZONE)),
        "rack": len(fleet.domains(hosts.RACK)),
        "host": len(fleet),
        "server": len(cloud.servers),
    }
    return ", ".join(counted(n, noun) for noun, n in counts.items() if n)


def rule_name(rule: str, cloud: Cloud | None) -> str:
    """Return a rule's id, but a server group's name in place of its UUID."""
    return RuleKey("", "", rule).label(cloud.server_groups if cloud else {})


def residents(cloud: Cloud, broken: Mapping[str, str]) -> Marks:
    """Tag every server. `broken` has the rule that one breaks, by its key."""
    marks = Marks()
    for host, keys in cloud.residents.items():
        for key in keys:
            server = cloud.servers[key]
            fate = "breaks" if key in broken else "stays"
            detail = broken.get(key, server.flavor.name)
            marks.tags[host].append(Tag(server.label, fate, detail))
        marks.tags[host].sort()
    return marks


def _resources(cloud: Cloud) -> Doc:
    capacity, used, held = Counter[str](), Counter[str](), Counter[str]()
    for at, host in enumerate(cloud.fleet.hosts):
        if host.state is HostState.UP:
            for name in host.inventories:
                capacity[name] += host.own_capacity(name)
                held[name] += cloud.ledger.held.get(name, {}).get(host.name, 0)
                if name in cloud.used:
                    used[name] += int(cloud.used[name][at])
    for provider in cloud.fleet.sharing_providers.values():
        capacity.update(
            {n: provider.capacity(n) for n in provider.inventories}
        )
        for amounts in cloud.allocations.get(provider.name, {}).values():
            used.update(amounts)
    rows: list[list[object]] = [
        [
            name,
            f"{total:,}",
            f"{used[name]:,} ({used[name] / total:.0%})",
            f"{held[name]:,}" if held[name] else None,
        ]
        for name, total in capacity.items()
        if total
    ]
    headings = "Resource", "Capacity", "Used", "Held"
    return page.table("On hosts that are up", rows, *headings)
