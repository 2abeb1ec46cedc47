"""Works out one existing server's requested changes and drift repairs."""

import dataclasses

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import RunState
from bayplan.model.errors import InvalidInput
from bayplan.model.guards import Operation, Reason
from bayplan.model.plan import Difference, Drift, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.server import Server
from bayplan.planner.fit import host_filters
from bayplan.planner.update.diff import comparing, drift_detection
from bayplan.planner.update.diff.pair import Pair


def names(server: Server) -> set[str]:
    """Return the names by which a request can refer to this server."""
    assert server.member
    member = server.member
    return {server.key, member.group, member.name, str(member)}


def with_changes(
    cloud: Cloud,
    pair: Pair,
    options: PlanOptions,
    adopting: bool,
    balanced: bool,
) -> Pair:
    """Add the changes. Raises InvalidInput if an adoption would replace."""
    server, spec = pair.server, pair.spec
    assert server and spec
    if drift_detection.is_being_resized_by_hand(cloud, server, spec):
        pair = dataclasses.replace(pair, resized_by_hand=True)
    if adopting:
        owner = Difference("owner", None, str(pair.member))
        pair = pair.needing(Way.IN_PLACE, owner)
    elif drift := tuple(drift_detection.of(cloud, server, spec)):
        pair = dataclasses.replace(pair, drift=drift)
    if spec.state is RunState.DETACHED:
        state = Difference("state", comparing.state_name(server), "detached")
        return pair.needing(Way.DETACH, state)
    if options.partial:
        return dataclasses.replace(
            pair,
            spec=pair.was,
            flavor=server.flavor,
            left_alone=options.scope != spec.name,
        )
    pair = _with_repairs(cloud, _with_requested_changes(cloud, pair), adopting)
    assert server.deployment
    left_out = server.key in cloud.ledger.member_records(server.deployment).out
    # A reattached interface gets a new address.
    reattached = _has_drifted(pair, "networks") and pair.differs("networks")
    if balanced and pair.wanted_up and (left_out or reattached):
        pair = pair.needing(Way.IN_PLACE, Difference("balanced", False, True))
    if names(server) & options.recreate:
        request = Difference("request", None, "recreate")
        pair = pair.needing(Way.REPLACE, request)
    elif names(server) & options.restart and pair.serving and pair.wanted_up:
        request = Difference("request", None, "restart")
        pair = pair.needing(Way.RESTART, request)
    if adopting and pair.way is Way.REPLACE:
        why = ", ".join(each.name for each in pair.differences[1:])
        raise InvalidInput(
            f"{pair.member} cannot adopt {server.name!r} without "
            f"replacing it ({why})"
        )
    return pair


def _with_requested_changes(cloud: Cloud, pair: Pair) -> Pair:
    server, was, spec = pair.server, pair.was, pair.spec
    assert server and was and spec and pair.flavor
    drifted = {each.name for each in pair.drift}
    needs: list[comparing.Change] = []
    if "flavor" not in drifted:
        needs += comparing.of_flavor(cloud, server, pair.flavor)
    needs += comparing.of_contents(was, spec)
    if "zone" not in drifted:
        needs += comparing.of_zone(cloud, server, spec)
    for need in needs:
        pair = pair.needing(*need)
    if pair.way is Way.REBUILD and (why := _why_not_rebuilt(cloud, pair)):
        pair = pair.needing(Way.REPLACE, comparing.refused(why))
    # Its state is `resized` until the resize ends, even if it is stopped.
    same_state = any(
        (each.name, each.expected) == ("state", spec.state)
        for each in pair.drift
    )
    if pair.resized_by_hand and (pair.wanted_up or same_state):
        return pair
    for way, difference in comparing.of_state(server, spec):
        # If the disk is discarded anyway, do not boot the old image first.
        discards_disk = pair.loses_data and not pair.group.protected
        if way is Way.RESTART and discards_disk:
            pair = pair.needing(Way.REPLACE, difference)
        elif way is not Way.REPLACE:
            pair = pair.needing(way, difference)
    return pair


def _why_not_rebuilt(cloud: Cloud, pair: Pair) -> Reason | str | None:
    assert pair.server and pair.spec and pair.flavor
    server, image = pair.server, cloud.image(pair.spec.image)
    if server.flavor != pair.flavor and not pair.keeps_drifted("flavor"):
        # Any resize comes first.
        server = dataclasses.replace(server, flavor=pair.flavor)
    why = guards.of_server(
        cloud, Operation.REBUILD, server, image=image, any_state=True
    )
    unsuited = host_filters.why_not_rebuilt(cloud, pair.host, pair.spec.image)
    # A host that it moves to is chosen for the new image too.
    return why or (unsuited if unsuited and not pair.arrival else None)


def _with_repairs(cloud: Cloud, pair: Pair, adopting: bool) -> Pair:
    """Add repairs for the drift that can be fixed without losing data."""
    server, spec, flavor = pair.server, pair.spec, pair.flavor
    assert server and spec and flavor
    lacks_network = (adopting or _has_drifted(pair, "networks")) and (
        drift_detection.lacks_a_network(cloud, server, spec)
    )
    if lacks_network and not pair.differs("networks"):
        found = drift_detection.networks_of(cloud, server, spec)
        difference = Difference("networks", found, list(spec.networks))
        pair = pair.needing(Way.IN_PLACE, difference)
    for each in pair.drift:
        if _is_repaired_here(each) and not pair.differs(each.name):
            wanted = {"flavor": flavor.name, "zone": list(spec.zones)}
            after = wanted.get(each.name, each.expected)
            difference = Difference(each.name, each.found, after)
            pair = pair.needing(each.way, difference, asked=False)
    return pair


def _has_drifted(pair: Pair, name: str) -> bool:
    return any(each.name == name for each in pair.drift)


def _is_repaired_here(drift: Drift) -> bool:
    """Networks and volumes are repaired separately, as member resources."""
    return not drift.stays and drift.name not in ("networks", "volumes")
