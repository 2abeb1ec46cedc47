"""Assigns regions to engines. Every engine computes the same result."""

from collections import Counter, defaultdict

from bayplan.store.service_records import ServiceList


def share_out(services: ServiceList, lease: float) -> dict[str, str]:
    """Return an engine for each region, as evenly as single moves allow.

    A region stays with its leader unless another engine has two fewer.
    """
    offers: dict[str, list[str]] = defaultdict(list)
    leaders: dict[str, str] = {}
    for record in sorted(services.records):
        if record.silence < lease:
            offers[record.region].append(record.engine)
            if services.leads(record):
                leaders[record.region] = record.engine
    load = Counter(leaders.values())

    def idlest(region: str) -> str:
        return min(offers[region], key=load.__getitem__)

    def give(region: str) -> None:
        leaders[region] = idlest(region)
        load[leaders[region]] += 1

    def uneven(region: str) -> bool:
        return load[leaders[region]] > load[idlest(region)] + 1

    # Those with the least choice choose first.
    vacant = [region for region in offers if region not in leaders]
    for region in sorted(vacant, key=lambda each: len(offers[each])):
        give(region)
    # To move a region that is still vacant disturbs nobody.
    movable = [*vacant, *(r for r in offers if r not in vacant)]
    while moving := next(filter(uneven, movable), None):
        load[leaders[moving]] -= 1
        give(moving)
    return leaders
