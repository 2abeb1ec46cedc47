"""The cloud partway through an update that does one thing at a time.

An original that is no longer needed counts as deleted. `steps.ordering`
decides later whether it really has to go so soon.
"""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from bayplan.model.deployment import Percent, Strategy
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import Ordering
from bayplan.model.ledger import Slot
from bayplan.model.resources import Amounts, added
from bayplan.model.step import Action
from bayplan.planner.fit import misfit
from bayplan.planner.fit.columns import Mask
from bayplan.planner.placement.problem import Problem
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import host_hardware
from bayplan.planner.update.order.host_hardware import EFFORT, HostHardware
from bayplan.planner.update.order.limits import Limit, Limits
from bayplan.planner.update.order.target_state import TargetState


class Arrival(NamedTuple):
    pair: Pair
    # Where it arrives. None deletes the original ahead of its replacement.
    host: str | None
    # Originals there that could have gone, and stay to steer Nova's choice.
    kept: tuple[Slot, ...] = ()


def in_flight(pair: Pair) -> int:
    """Return how many of a server's group may be changing at once."""
    limit = pair.group.update.max_in_flight
    if isinstance(limit, Percent):
        return max(1, pair.group.count * limit.value // 100)
    return limit


def slack(target: TargetState) -> Counter[str]:
    """Return how many more of each group may be down, before any step."""
    groups = target.now.groups
    limits = {n: w.group.update.max_unavailable for n, w in groups.items()}
    left = Counter(limits)
    left.subtract(pair.member.group for pair in target.pairs if pair.down)
    return left


class SearchState:
    def __init__(
        self, target: TargetState, limits: Limits, problem: Problem
    ) -> None:
        self._target, self._limits = target, limits
        self._allowed = {
            name: problem.allowed(target.number[name])
            for name, pairs in target.arrivals.items()
            if pairs
        }
        self._usage = limits.usage.fork()
        self._allocations: dict[Pair, Amounts] = {}
        # Of the quotas and rules.
        self._left = functools.cache(lambda limit: limit.initial.copy())
        self._slack = slack(target)
        sizes = {name: len(pairs) for name, pairs in target.arrivals.items()}
        self._waiting = Counter(sizes)
        groups = target.now.deployment.groups
        needs = {name: groups[name].needs for name in target.now.groups}
        # The groups with arrivals that each waits for, however remotely.
        self._needs: dict[str, set[str]] = {}
        for name in target.order:
            awaited = (
                {n} if self._waiting[n] else self._needs[n]
                for n in needs[name]
            )
            self._needs[name] = set().union(*awaited)
        # By group: the originals that are gone, ahead of their replacements.
        self.deleted: dict[str, set[Pair]] = {name: set() for name in needs}
        self.sequence: list[Arrival] = []
        # The hosts whose cells or devices have changed, and for each step
        # what it has replaced there.
        self._hardware: dict[int, HostHardware] = {}
        self._replaced: list[dict[int, HostHardware | None]] = [{}]
        # False once a host had too many possible states to tell what fits.
        self.certain = True
        self._originals: dict[str, list[Pair]] = {}
        for pair in target.pairs:
            self._free(pair.confirmed, None, 1)
            if pair.arrival and pair.old and pair.old.claim:
                self._originals.setdefault(pair.old.host, []).append(pair)
            if not pair.arrival:
                self._free(pair.holding if pair.ends else None, None, 1)
                self._slack[pair.member.group] += pair.recovers

    def may_begin(self, pair: Pair) -> bool:
        name = pair.member.group
        if pair in self.deleted[name]:
            return True
        return not any(self._waiting[n] for n in self._needs[name]) and (
            self._within_pace(pair)
            and (not pair.interrupted or self._may_stop(pair))
        )

    def may_delete_first(self, pair: Pair) -> bool:
        """Say whether the original may be deleted ahead of its replacement."""
        return (
            pair.ends
            and not self._target.hands_off
            and pair not in self.deleted[pair.member.group]
            and (
                pair.group.update.strategy is not Strategy.SURGE
                or not pair.serving
                or pair.deletes_first
            )
            and self.may_begin(pair)
            and (not _takes_one_down(pair) or self._may_stop(pair))
        )

    def must_delete_first(self, pair: Pair) -> bool:
        """Say whether the original has to be deleted first."""
        deleted = self.deleted[pair.member.group]
        return pair.deletes_first and pair not in deleted

    def hosts_for(self, pair: Pair) -> Mask:
        """Return the hosts that could take a server now, if it `fits`."""
        passes = self._allowed[pair.member.group].copy()
        if (own := self._target.open_to(pair)) is not None:
            passes &= own
        slot = self._target.slot(pair, "")
        passes &= self._usage.fits(slot.resources)
        for _, able in self._other_limits(pair, slot):
            passes &= able
        return passes

    def is_open(self, pair: Pair, host: int) -> bool:
        """Say whether one host is in `hosts_for`, at far less cost."""
        slot = self._target.slot(pair, "")
        beside = self._limits.position.get(self._beside(pair) or "")
        return bool(
            self._allowed[pair.member.group][host]
            and self._target.is_open_to(pair, host)
            and self._usage.fits_on(slot.resources, host)
            and all(
                self._open_domains(limit, amount, slot, beside)[
                    limit.codes[host]
                ]
                for limit, amount in self._limits.takes(slot)
            )
        )

    def fits(self, pair: Pair, host: int) -> bool:
        """Say whether a host has the cells and devices at this moment."""
        if not (guest := self._guest(pair, host)):
            return True
        return self._takes(self._host(host).keeping(), guest, pair)

    def leaves_room(self, pair: Pair, host: int, rest: Iterable[Pair]) -> bool:
        """Say whether the rest could follow one that fits, in some order."""
        if not (guest := self._guest(pair, host)):
            return True
        counts = Counter(filter(None, map(self._target.guest, rest)))
        name = self._target.now.cloud.fleet.hosts[host].name
        leaving = self._originals.get(name, [])
        if leaving:
            begun = {each.pair for each in self.sequence}
            leaving = [each for each in leaving if each not in begun]
        state = self._host(host).keeping().after(guest).state
        if not self._target.hands_off:
            slots = (each.old for each in leaving if each.old)
            state = host_hardware.without(state, slots)
        order = state.order(list(counts), list(counts.values()), (), EFFORT)
        return not order.impossible

    def ways_to_fit(
        self, pair: Pair, host: int
    ) -> Iterator[tuple[Slot, ...] | None]:
        """Yield the most originals that can stay, for each choice of Nova's.

        None stands for a set that was tried, and gives nothing new.
        """
        if not (guest := self._guest(pair, host)):
            yield ()
            return
        here, demand = self._host(host), self._target.slot(pair, "").resources
        found: dict[Hashable, list[set[int]]] = {}
        for kept in here.subsets():
            room = functools.reduce(added, (s.resources for s in kept), demand)
            room = {name: room[name] for name in demand}
            then, ids = here.keeping(kept), set(map(id, kept))
            if not self._usage.fits_on(room, host) or not self._takes(
                then, guest, pair
            ):
                yield None
                continue
            end = then.after(guest).keeping().summary()
            larger = found.setdefault(end, [])
            yield None if any(ids <= each for each in larger) else kept
            larger.append(ids)

    def hardware(self) -> Hashable:
        """Return what the order so far has made of cells and devices."""
        changed = self._hardware.items()
        return frozenset((at, host.summary()) for at, host in changed)

    def _takes(self, host: HostHardware, guest: Guest, pair: Pair) -> bool:
        if host.claim_for(guest, pair.live_claim):
            return True
        self.certain &= host.state.order([guest], [1]) != Ordering()
        return False

    def _guest(self, pair: Pair, host: int) -> Guest | None:
        known = self._target.now.cloud.fleet.hosts[host].has_claims
        return self._target.guest(pair) if known else None

    def _host(self, at: int) -> HostHardware:
        return self._hardware.get(at) or HostHardware(self._usage.hardware(at))

    def _set_host(self, at: int, host: HostHardware) -> None:
        self._replaced[-1].setdefault(at, self._hardware.get(at))
        self._hardware[at] = host

    def limits(self, pair: Pair) -> list[tuple[str, Mask]]:
        """Return what a server needs, each with the hosts that have it."""
        slot = self._target.slot(pair, "")
        found = [
            (name, self._usage.fits({name: amount}))
            for name, amount in slot.resources.items()
        ] + self._other_limits(pair, slot)
        if slot.guest:
            hosts = self.hosts_for(pair)
            filters = misfit.filters(
                lambda at: self._host(at).keeping().state, hosts, slot.guest
            )
            found += ((f.cause or "", f.passes & hosts) for f in filters)
        return found

    def _other_limits(self, pair: Pair, slot: Slot) -> list[tuple[str, Mask]]:
        found = []
        beside = self._limits.position.get(self._beside(pair) or "")
        for limit, amount in self._limits.takes(slot):
            able = self._open_domains(limit, amount, slot, beside)
            found.append((limit.cause, able[limit.codes]))
        return found

    def _open_domains(
        self, limit: Limit, amount: int, slot: Slot, beside: int | None
    ) -> Mask:
        able: Mask = self._left(limit) >= amount
        if beside is not None and limit.counts_once(slot):
            able[limit.codes[beside]] = True
        return able

    def allocation(self, arrival: Arrival) -> Amounts:
        """Return what a server would be given if it arrived now."""
        if arrival.host is None:
            return {}
        demand = self._target.slot(arrival.pair, "").resources
        at = self._limits.position[arrival.host]
        allocation = self._usage.allocation(demand, at)
        assert allocation is not None
        return allocation

    def take(self, arrival: Arrival) -> None:
        self._allocations[arrival.pair] = self.allocation(arrival)
        self.sequence.append(arrival)
        self._replaced.append({})
        at = self._limits.position.get(arrival.host or "")
        if at is not None and (guest := self._guest(arrival.pair, at)):
            host = self._host(at).keeping(arrival.kept)
            self._set_host(at, host.after(guest))
        self._apply(arrival, 1)
        deleted = self.deleted[arrival.pair.member.group]
        if arrival.host is None:
            deleted.add(arrival.pair)
        elif arrival.pair in deleted:
            deleted.remove(arrival.pair)

    def undo(self) -> None:
        arrival = self.sequence.pop()
        pair, host, _ = arrival
        for at, before in self._replaced.pop().items():
            del self._hardware[at]
            self._hardware |= {at: before} if before else {}
        deleted = self.deleted[pair.member.group]
        if host is None:
            deleted.remove(pair)
        elif pair.ends and Arrival(pair, None) in reversed(self.sequence):
            deleted.add(pair)
        self._apply(arrival, -1)

    def _apply(self, arrival: Arrival, sign: int) -> None:
        pair, host, _ = arrival
        name = pair.member.group
        if host is None:
            self._free(pair.holding, None, sign)
            self._slack[name] -= sign * _takes_one_down(pair)
            return
        limits, beside = self._limits, self._beside(pair)
        slot = self._target.slot(pair, host)
        self._usage.claim(self._allocations[pair], limits.position[host], sign)
        takes = limits.takes(slot)
        for limit, code, amount in limits.on_host(takes, slot, beside):
            self._left(limit)[code] -= sign * amount
        if pair in self.deleted[name]:
            self._slack[name] += sign * _takes_one_down(pair)
        else:
            self._free(self._target.vacated(pair), host, sign)
        self._slack[name] += sign * pair.recovers
        self._waiting[name] -= sign

    def _free(self, slot: Slot | None, beside: str | None, sign: int) -> None:
        if slot and not self._target.hands_off:
            limits = self._limits
            if (at := limits.position.get(slot.host)) is not None:
                self._usage.claim(slot.resources, at, -sign)
                if slot.claim and sign > 0:
                    state, spare = self._host(at)
                    self._set_host(at, HostHardware(state, (*spare, slot)))
            frees = limits.on_host(limits.frees(slot), slot, beside)
            for limit, code, amount in frees:
                self._left(limit)[code] += sign * amount

    def _beside(self, pair: Pair) -> str | None:
        gone = pair in self.deleted[pair.member.group]
        return pair.old.host if pair.old and not gone else None

    def _may_stop(self, pair: Pair) -> bool:
        return self._slack[pair.member.group] > 0

    def _within_pace(self, pair: Pair) -> bool:
        """Say whether max_in_flight, canaries and zones let it start now."""
        name = pair.member.group
        if not (others := self.deleted[name]):
            return True
        done = len(self._target.arrivals[name]) - self._waiting[name]
        return (
            len(others) < in_flight(pair)
            and not done < pair.group.update.canaries <= done + len(others)
            and all(
                self._target.zone_of(p) == self._target.zone_of(pair)
                for p in others
            )
        )


def _takes_one_down(pair: Pair) -> bool:
    return pair.serving and pair.wanted_up and pair.arrival is Action.CREATE
