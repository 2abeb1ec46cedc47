"""Check a campaign, in every order that its steps allow.

Each wave wholly follows the last. So its moves are checked as one drain, on
the cloud that the earlier waves leave.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bayplan.model.campaign import Campaign, Wave
from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.fleet import HostState
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Downtime, Move, MovePlan, Purpose
from bayplan.model.plan import Outcome, PlannedServer
from bayplan.model.step import Action, Step
from bayplan.planner.verify import moves as verify_moves

_ON_HOSTS = Action.DISABLE, Action.MAINTAIN, Action.ENABLE


def faults(cloud: Cloud, plan: MovePlan, request: MoveRequest) -> list[str]:
    """Say what is wrong with carrying the campaign out on this cloud."""
    campaign = request.campaign or Campaign()
    if found := list(_misstated(cloud, plan, request, campaign)):
        return found
    gate = 0
    for number, wave in enumerate(plan.waves, 1):
        steps = plan.steps[gate : wave.last_step]
        drain = _as_drain(cloud, plan, wave, steps)
        found = [
            *_not_in_turn(steps, gate),
            *_host_faults(cloud, wave, steps),
            *_over_limits(cloud, wave, campaign),
        ] or verify_moves.faults(cloud, drain)
        if found:
            return [f"wave {number}: {fault}" for fault in found]
        cloud, gate = _after(cloud, drain.moves), wave.last_step
    listed = {(server.id, server.host) for server in plan.servers}
    return [
        f"{move.server} does not end where it is listed"
        for move in plan.moves
        if (move.server, cloud.servers[move.key or ""].host) not in listed
    ]


def first_wave_faults(cloud: Cloud, plan: MovePlan) -> list[str]:
    """Check again what a run starts now. It plans the later waves afresh."""
    if not plan.waves:
        return []
    wave = plan.waves[0]
    if any(host not in cloud.fleet for host in wave.hosts):
        return ["a host is gone"]
    steps = plan.steps[: wave.last_step]
    return [*_host_faults(cloud, wave, steps)] or verify_moves.faults(
        cloud, _as_drain(cloud, plan, wave, steps)
    )


def _misstated(
    cloud: Cloud, plan: MovePlan, request: MoveRequest, campaign: Campaign
) -> Iterator[str]:
    """Compare what the plan says of itself with its request and its steps."""
    hosts = [host for wave in plan.waves for host in wave.hosts]
    skipped = [each.host for each in plan.skipped]
    wanted = set(request.hosts or ()) - campaign.done
    if sorted(hosts + skipped) != sorted(wanted):
        yield "not every host is in one wave, or else skipped"
    if not all(host in cloud.fleet for host in hosts):
        yield "a host is gone"
    if skipped and plan.outcome in (Outcome.PLANNED, Outcome.UNCHANGED):
        yield "it skips hosts, and does not say so"
    if not {server.host for server in plan.stranded} <= set(skipped):
        yield "a host with a stranded server is in a wave"
    ends = [0, *(wave.last_step for wave in plan.waves)]
    if (
        ends != sorted(set(ends))
        or ends[-1] != len(plan.steps)
        or any(step.id != at for at, step in enumerate(plan.steps, 1))
    ):
        yield "its steps are not those of its waves, in order"
    if plan.least_waves > sum(bool(wave.hosts) for wave in plan.waves):
        yield "it has fewer waves than it says that any plan needs"
    announced = {key for each in plan.downtime for key in each.servers}
    if announced != set(_off(plan.steps)):
        yield "the downtime is not as the plan states it"


def _off(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.key and (step.cold or step.action is Action.STOP):
            yield step.key


def _not_in_turn(steps: Sequence[Step], gate: int) -> Iterator[str]:
    """Every step follows the last wave's end, and precedes this wave's."""
    awaited = {each for step in steps for each in step.after}
    for step in steps:
        if not all(max(gate, 1) <= each < step.id for each in step.after):
            yield f"step {step.id} waits for one that is out of turn"
        elif gate and not step.after:
            yield f"step {step.id} does not wait for the wave before"
        if step is steps[-1]:
            if step.action is not Action.WAIT:
                yield "it does not end in a wait"
        elif step.id not in awaited:
            yield f"step {step.id} could outlast its wave"
        elif not isinstance(step, Move) and step.action not in _ON_HOSTS:
            yield f"step {step.id} is no part of a campaign"


def _host_faults(
    cloud: Cloud, wave: Wave, steps: Sequence[Step]
) -> Iterator[str]:
    """Each host is disabled, emptied, maintained and enabled, in that order.

    That it ends empty and receives nothing is checked with the moves.
    """
    own: dict[str | None, list[Step]] = defaultdict(list)
    leaving: dict[str | None, list[Step]] = defaultdict(list)
    for step in steps:
        if step.action is Action.START:
            continue
        if isinstance(step, Move):
            leaving[step.source].append(step)
        elif step.action in _ON_HOSTS:
            own[step.host].append(step)
    yield from _not_restored(cloud, steps, own)
    if own.keys() != set(wave.hosts):
        yield "its steps are for other hosts than its own"
    if wave.moves != sum(bool(step.takes) for step in steps):
        yield "its moves are miscounted"
    if any(step.action is Action.EVACUATE for step in steps):
        yield "it evacuates a server"
    for host in wave.hosts:
        state, found = cloud.fleet[host].state, own[host]
        actions = _ON_HOSTS if state is HostState.UP else (Action.MAINTAIN,)
        if state is HostState.DOWN:
            yield f"{host} is down"
        elif tuple(step.action for step in found) != actions:
            yield f"{host} is not maintained once and left as it was found"
        elif state is HostState.UP:
            disable, maintain, enable = found
            if any(disable.id not in s.after for s in leaving[host]):
                yield f"{host} could be emptied while it is enabled"
            if not {s.id for s in (disable, *leaving[host])} <= set(
                maintain.after
            ):
                yield f"{host} could be maintained while it is in use"
            if maintain.id not in enable.after:
                yield f"{host} could be enabled before it is maintained"
        elif not {step.id for step in leaving[host]} <= set(found[0].after):
            yield f"{host} could be maintained while it is in use"


def _not_restored(
    cloud: Cloud, steps: Sequence[Step], own: Mapping[str | None, list[Step]]
) -> Iterator[str]:
    """A server that is stopped in place is started once its host is back."""
    in_place = [s for s in steps if isinstance(s, Move) and s.in_place]
    stops = {(s.key, s.host) for s in in_place if s.action is Action.STOP}
    starts = [step for step in in_place if step.action is Action.START]
    if stops != {(step.key, step.host) for step in starts}:
        yield "other servers are started than those that are stopped"
    for step in starts:
        server, back = cloud.servers.get(step.key or ""), own.get(step.host)
        if not back or back[-1].id not in step.after:
            yield f"{step.server} could start before its host is back"
        if server and server.state != step.state:
            yield f"{step.server} would not end as it began"


def _over_limits(
    cloud: Cloud, wave: Wave, campaign: Campaign
) -> Iterator[str]:
    fleet = cloud.fleet
    if campaign.max_hosts and len(wave.hosts) > campaign.max_hosts:
        yield f"it has more than {campaign.max_hosts} hosts"
    for level, most in campaign.max_per:
        sizes = Counter(fleet[host].domain(level) for host in wave.hosts)
        if max(sizes.values(), default=0) > most:
            yield f"it has more than {most} hosts of one {level}"
    within = campaign.within
    if within and len({fleet[h].domain(within) for h in wave.hosts}) > 1:
        yield f"it has hosts of more than one {within}"
    if any(fleet[host].service for host in wave.hosts):
        for host in fleet.sharing_a_service(wave.hosts):
            yield f"{host} shares its service with a node outside the wave"


def _as_drain(
    cloud: Cloud, plan: MovePlan, wave: Wave, steps: Sequence[Step]
) -> MovePlan:
    """Keep only the moves, and only what they await of each other."""
    kept = [s for s in steps if isinstance(s, Move)]
    kept = [step for step in kept if step.action is not Action.START]
    ids, hosts = {step.id for step in kept}, set(wave.hosts)
    moves = [
        dataclasses.replace(step, after=tuple(sorted(ids & set(step.after))))
        for step in kept
    ]
    moved = {move.key for move in moves if move.takes}
    staying = (
        key
        for key in plan.in_place
        if key in cloud.servers and key not in moved
        if cloud.servers[key].host in hosts
    )
    return MovePlan(
        Outcome.PLANNED,
        plan.deployment,
        plan.project,
        tuple(
            PlannedServer(move.server or "", "", move.host or "", {})
            for move in moves
        ),
        tuple(moves),
        purpose=Purpose.DRAIN if wave.hosts else Purpose.REPAIR,
        # No rule is bent while others are mended.
        options=plan.options
        if hosts
        else dataclasses.replace(plan.options, bend=frozenset()),
        vacated=wave.hosts,
        repaired=() if wave.hosts else plan.repaired,
        downtime=(Downtime(None, tuple(_off(moves)), ""),),
        in_place=tuple(staying),
    )


def _after(cloud: Cloud, moves: Sequence[Move]) -> Cloud:
    draft = Draft(cloud)
    for move in moves:
        assert move.key and move.source and move.takes
        slot = move.takes
        draft.allocate(move.source, move.key, {})
        draft.allocate(slot.host, move.key, slot.resources, slot.claim)
        draft.put(dataclasses.replace(cloud.servers[move.key], host=slot.host))
    return draft.build()
