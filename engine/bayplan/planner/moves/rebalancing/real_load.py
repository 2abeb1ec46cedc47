"""Relieve the hosts whose measured load is too high.

A server leaves only a busy host, and only for one that it will not make busy.
Under steady load it therefore moves at most once. Each decision depends only
on the predicted load, so a second plan finds what the first one left: nothing.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.load import MeasuredLoad
from bayplan.model.moves import MovePlan
from bayplan.model.plan import Outcome, UndecidedReason
from bayplan.model.resources import PCPU
from bayplan.model.step import Step
from bayplan.planner import formatting
from bayplan.planner.fit.columns import Floats, Mask
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing.balancer import Balancer
from bayplan.planner.verify import load as verify

_NAMES = "CPU", "memory"
_SUSTAINED, _PEAK = 0, 1
# The least gain may take this many moves. A lighter server is not worth one.
_MOVES_PER_GAIN = 10


class _Alone(Greedy):
    """Moves no server of another host, even to keep a rack's affinity."""

    def relocate(self, key: str, within: Mask, push: bool = False) -> bool:
        keys, instances = self._state.colocated(key)
        return self._attempt(
            lambda: self._place(keys, within, frozenset(instances), False),
            final=True,
        )


class RealLoad:
    def __init__(self, balancer: Balancer) -> None:
        self._balancer, self._state = balancer, balancer.state
        self._cloud = cloud = balancer.task.cloud
        if cloud.load is None:
            raise InvalidInput(
                "real-load needs measured load: a snapshot's `load`, or "
                "[prometheus] url in the engine"
            )
        self._load: MeasuredLoad = cloud.load
        self._policy = policy = cloud.load.policy
        self._limits = np.array(policy.thresholds)
        self._greedy = _Alone(balancer.state, balancer.budget, pack=False)
        # By host, then CPU or memory, then sustained or peak.
        self._size = np.ones((len(cloud.fleet), 2))
        self._used = np.zeros((len(cloud.fleet), 2, 2))
        self._measured = np.zeros(len(cloud.fleet), np.bool_)
        for at, host in enumerate(cloud.fleet.hosts):
            if found := cloud.shared_load(host.name):
                self._size[at], self._used[at] = found
                self._measured[at] = True
        self._before = self._shares(_SUSTAINED)
        self._unsettled = balancer.inputs.columns.mask(
            _unsettled(cloud, self._load)
        )
        self._open = (
            balancer.task.in_service & self._measured & ~self._unsettled
        )
        self._cooling = {
            move.server
            for move in self._load.moves
            if move.seconds_ago < policy.cooldown
        }
        # By server: the resource that it moves for.
        self._moved_for: dict[str, int] = {}

    def run(self) -> None:
        """Relieve the busiest host, for as long as some host can be."""
        balancer = self._balancer
        stuck, progress = np.zeros(self._size.shape, np.bool_), False
        while balancer.kept < balancer.max_moves:
            excess = np.where(stuck, 0, self._excess())
            if excess.any():
                host, resource = divmod(int(excess.argmax()), len(_NAMES))
                relieved = self._relieve(host, resource)
                stuck[host, resource] = not relieved
                progress |= relieved
            elif progress:
                # The moves since may have made room for what was stuck.
                stuck[:], progress = False, False
            else:
                return

    def finished(self, plan: MovePlan) -> MovePlan:
        """Add the reasons, the order that the load needs, and warnings."""
        plan = dataclasses.replace(
            plan,
            steps=tuple(self._steps(plan.steps)),
            warnings=(*plan.warnings, *self._warnings()),
        )
        if faults := verify.faults(self._cloud, plan.moves):
            error = UnsafePlan("the plan that was found failed verification")
            raise error from AssertionError("; ".join(faults))
        if self._load.hosts or not self._balancer.task.in_service.any():
            return plan
        why = "No host has complete and current measurements."
        return dataclasses.replace(
            plan,
            outcome=Outcome.UNDECIDED,
            undecided=UndecidedReason("not-measured", why),
        )

    def _shares(self, end: int) -> Floats:
        return self._used[:, :, end] / self._size

    def _excess(self) -> Floats:
        excess = np.maximum(self._shares(_SUSTAINED) - self._limits, 0)
        return np.where(self._open[:, None], excess, 0)

    def _relieve(self, host: int, resource: int) -> bool:
        """Take the least gain off a host, or else change nothing."""
        balancer, least = self._balancer, self._policy.least_gain
        used, gain = self._used.copy(), 0.0
        # Or the trouble would only have moved.
        limits = self._limits.copy()
        share = self._shares(_SUSTAINED)[host, resource]
        limits[resource] = min(limits[resource], share - least)
        kept = False
        try:
            while gain < least and len(self._state.moves) < balancer.max_moves:
                if not (shed := self._move_one(host, resource, limits)):
                    break
                gain += shed
            kept = balancer.keep(gain >= least)
        finally:
            if not kept:
                self._used = used
        return kept

    def _move_one(self, host: int, resource: int, limits: Floats) -> float:
        """Make the move that leaves the busier of its ends least busy.

        Return the share that it is sure to take off the host.
        """
        balancer, size = self._balancer, self._size[host, resource]
        peaks = self._used[:, :, _PEAK]
        if not (self._open & (peaks / self._size <= limits).all(axis=1)).any():
            return 0.0
        choices = []
        for keys, usage in self._candidates(host):
            balancer.budget.check()
            shed = float(usage[resource, _SUSTAINED] / size)
            if shed < self._policy.least_gain / _MOVES_PER_GAIN:
                continue
            after = (peaks + usage[:, _PEAK]) / self._size
            able = self._open & (after <= limits).all(axis=1)
            able &= balancer.task.allowed(keys[0])
            if able.any():
                there = np.where(able, after[:, resource], np.inf)
                here = self._used[host, resource, _SUSTAINED] / size - shed
                # Of two that do as much, the less memory the quicker the move.
                rank = max(here, there.min()), -shed, usage[1, _PEAK], keys
                choices.append((rank, usage, there, shed))
        choices.sort(key=lambda choice: choice[0])
        for (*_, keys), usage, there, shed in choices:
            balancer.budget.check()
            idlest = there <= there.min() + self._policy.least_gain
            for within in (idlest, np.isfinite(there)):
                if balancer.relocate(self._greedy, keys[0], within):
                    self._used[self._state.where(keys[0])] += usage
                    # It may have peaked just when the host was least busy.
                    self._used[host] -= usage[:, ::-1]
                    self._moved_for |= dict.fromkeys(keys, resource)
                    return shed
        return 0.0

    def _candidates(self, host: int) -> Iterator[tuple[list[str], Floats]]:
        """Yield the servers that could leave together, and their load."""
        state, seen = self._state, set[str]()
        for key in self._balancer.inputs.residents(host):
            if key in seen or key in state.moved:
                continue
            keys = state.colocated(key)[0]
            seen.update(keys)
            room = self._balancer.max_moves - len(state.moves)
            if len(keys) <= room and all(self._may_go(k, host) for k in keys):
                usages = np.array([self._load.servers[k] for k in keys])
                yield keys, usages.sum(axis=0)

    def _may_go(self, key: str, host: int) -> bool:
        return (
            key in self._load.servers
            and key not in self._cooling
            # One that has just stopped still has the load of before.
            and self._cloud.servers[key].state == "active"
            and self._state.where(key) == host
            # Dedicated CPUs are not shared with anybody.
            and PCPU not in self._balancer.task.demand(key)
        )

    def _steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        """A host that is relieved takes no server until that is done."""
        position = self._cloud.fleet.position
        peaks = np.maximum(self._shares(_PEAK), 0)
        departures: dict[str | None, list[int]] = defaultdict(list)
        for step in steps:
            assert step.key and step.source and step.host
            source, host = position[step.source], position[step.host]
            n = self._moved_for[step.key]
            reason = (
                f"{step.source} {_NAMES[n]} {self._before[source, n]:.0%} to "
                f"{peaks[source, n]:.0%}, "
                f"{step.host} {self._before[host, n]:.0%} to "
                f"{peaks[host, n]:.0%}"
            )
            after = tuple(sorted({*step.after, *departures[step.host]}))
            departures[step.source].append(step.id)
            yield dataclasses.replace(step, after=after, reason=reason)

    def _warnings(self) -> Iterator[str]:
        inputs, serving = self._balancer.inputs, self._balancer.task.in_service

        def named(hosts: Mask) -> str:
            found = map(inputs.name, np.flatnonzero(hosts).tolist())
            return formatting.listed(list(found))

        if (hosts := serving & ~self._measured).any():
            yield f"Left out for missing or stale load: {named(hosts)}."
        if (hosts := serving & self._measured & self._unsettled).any():
            yield f"Left out for a move within the window: {named(hosts)}."
        busy: Mask = self._excess().max(axis=1) > 0
        if not busy.any():
            return
        yield f"Still busy: {named(busy)}."
        keys = [
            key
            for host in np.flatnonzero(busy).tolist()
            for key in inputs.residents(host)
            if self._cloud.servers[key].state == "active"
        ]
        known = self._load.servers
        for why, held in (
            ("missing or stale load", [k for k in keys if k not in known]),
            ("a cooldown", [k for k in keys if k in self._cooling]),
        ):
            if labels := [self._cloud.servers[key].label for key in held]:
                yield f"Not moved, for {why}: {formatting.listed(labels)}."


def _unsettled(cloud: Cloud, load: MeasuredLoad) -> Iterator[str]:
    """Yield the hosts whose measurements are of other servers than now."""
    for move in load.moves:
        if move.seconds_ago < load.policy.window:
            yield from move.hosts
    for server in cloud.servers.values():
        if server.also_on:
            yield from server.hosts
