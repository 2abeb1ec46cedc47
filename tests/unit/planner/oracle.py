"""The right answer for a small cloud, found by trying every layout.

It reads the documents themselves and imports nothing of Bayplan's. It knows
only the spellings that the builders use: capacities are plain numbers, and
flavors have no disks or extra specs.

A layout gives the hosts of each group's new servers: {"db": ["h1", "h2"]}.
"""

import itertools
import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

# The others need hold only at the end.
ALWAYS_HOLD = ("anti-affinity", "quorum", "exclusive", "apart")


class Guest(NamedTuple):
    """A server or a held slot, on one host."""

    id: str
    host: str
    sizes: Counter
    deployment: str | None = None
    group: str | None = None
    server_group: str | None = None


class Oracle:
    def __init__(self, snapshot, manifest):
        self.snapshot, self.hosts = snapshot, snapshot["hosts"]
        self.name, self.groups = manifest["name"], manifest["groups"]
        self.rules = manifest.get("rules", [])
        self.server_groups = {
            group.get("id", group["name"]): group
            for group in snapshot.get("server_groups", ())
        }
        holds = [
            hold
            for hold in snapshot.get("holds", ())
            if hold["manifest"]["name"] != self.name
        ]
        self.other_manifests = [
            other
            for other in snapshot.get("deployments", [])
            + [hold["manifest"] for hold in holds]
            if other["name"] != self.name
        ]
        # Who is there, and the other ends of servers that are moving.
        self.settled, self.shadows = [], []
        self.charged = Counter()
        for server in snapshot.get("servers", ()):
            self._add_server(server)
        for hold in holds:
            self._add_hold(hold)
        have = Counter(
            g.group for g in self._members(self.settled, self.groups)
        )
        self.missing = {
            name: group.get("count", 1) - have[name]
            for name, group in self.groups.items()
            if group.get("count", 1) > have[name]
        }

    def outcome(self):
        if self.needs_moves():
            return "needs moves"
        if not self.missing:
            return "unchanged"
        return "refused" if next(self.layouts(), None) is None else "planned"

    def needs_moves(self):
        """Whether existing servers are wrong in a way that new cannot fix."""
        members = self._members(self.settled, self.groups)
        if any(not self._in_zones(m.host, m.group) for m in members):
            return True
        for rule in self._rules(soft=False):
            growing = self.missing.keys() & rule["members"]
            if rule["type"] == "spread" and growing:
                if not self._may_be_evened(rule):
                    return True
                # Unlabelled stays so.
                rule = rule | {"max_skew": math.inf}
            if not self._holds(rule, self.settled):
                return True
        return False

    def layouts(self):
        """Yield every layout that has no fault."""
        if self._over_quota():
            return
        choices = [
            itertools.combinations_with_replacement(
                [host for host in self.hosts if self._usable(host, name)],
                count,
            )
            for name, count in self.missing.items()
        ]
        for chosen in itertools.product(*choices):
            layout = dict(zip(self.missing, map(list, chosen), strict=True))
            if next(self.faults(layout), None) is None:
                yield layout

    def faults(self, layout):
        new = self._new(layout)
        if Counter(guest.group for guest in new) != self.missing:
            yield "the wrong number of servers"
        yield from self._overfull(new)
        for guest in new:
            if not self._usable(guest.host, guest.group):
                yield f"{guest.host} may not take {guest.group}"
        for rule in self._rules(soft=False):
            if not self._holds(rule, self.settled + new):
                yield f"{rule} is broken"
            elif self.shadows and self._meets_a_move(rule, new):
                yield f"{rule} is broken by the other end of a move"
        yield from self._trespasses(new)
        yield from self._turned_away_by_nova(new)
        if self._over_quota():
            yield "over quota"

    def shortfall(self, rule, layout):
        """Return the fewest of our servers that would have to be elsewhere."""
        everyone = self.settled + self._new(layout)
        members = self._members(everyone, rule["members"])
        if rule["type"] == "spread":
            return self._moves_to_even_out(rule, members)
        if rule["type"] == "exclusive":
            members = self._members(everyone, self.groups)
        return next(
            count
            for count in range(len(members) + 1)
            for gone in itertools.combinations(members, count)
            if self._holds(rule, everyone, {guest.id for guest in gone})
        )

    def _add_server(self, server):
        deployment, name = server.get("deployment"), server["name"]
        key = f"{deployment}/{name}" if deployment else name
        joined = [
            uuid
            for uuid, group in self.server_groups.items()
            if key in group.get("members", ())
        ]
        guest = Guest(
            key,
            server["host"],
            self._sizes(server["flavor"]),
            deployment,
            name.rpartition("-")[0],
            *joined,
        )
        self.settled.append(guest)
        self.shadows += (
            guest._replace(host=host) for host in server.get("also_on", ())
        )
        if deployment:
            self.charged += guest.sizes + Counter(instances=1)

    def _add_hold(self, hold):
        for number, slot in enumerate(hold["slots"]):
            self.settled.append(
                Guest(
                    f"{hold['id']}:{number}",
                    slot["host"],
                    Counter(slot["resources"]),
                    hold["manifest"]["name"],
                    slot["group"],
                    slot.get("server_group"),
                )
            )
            self.charged.update(slot["charge"])

    def _new(self, layout):
        return [
            Guest(
                f"new:{name}:{number}",
                host,
                sizes,
                self.name,
                name,
                self.groups[name].get("server_group"),
            )
            for name, hosts in layout.items()
            for sizes in [self._sizes(self.groups[name]["flavor"])]
            for number, host in enumerate(hosts)
        ]

    def _sizes(self, flavor):
        sizes = self.snapshot["flavors"][flavor]
        return Counter(VCPU=sizes["vcpus"], MEMORY_MB=sizes["ram_mb"])

    def _rules(self, soft):
        return [rule for rule in self.rules if rule.get("soft", False) == soft]

    def _members(self, guests, groups):
        return [
            guest
            for guest in guests
            if guest.deployment == self.name and guest.group in groups
        ]

    def _domain(self, host, rule):
        level = rule.get("level", "host")
        if level == "host":
            return host
        return self.hosts[host].get("topology", {}).get(level)

    def _in_zones(self, host, group):
        zones = self.groups[group].get("zones")
        return not zones or self._domain(host, {"level": "zone"}) in zones

    def _usable(self, host, group):
        up = self.hosts[host].get("state", "up") == "up"
        return up and self._in_zones(host, group)

    def _overfull(self, new):
        standby = self.snapshot.get("policy", {}).get("standby")
        share = 1 - Fraction(str(standby)) if standby else 1
        everyone = self.settled + self.shadows + new
        for host in {guest.host for guest in new}:
            for name in ("VCPU", "MEMORY_MB"):
                used = sum(g.sizes[name] for g in everyone if g.host == host)
                if used > self.hosts[host]["capacity"].get(name, 0) * share:
                    yield f"{host} is short of {name}"

    def _over_quota(self):
        needed = Counter()
        for name, count in self.missing.items():
            for _ in range(count):
                needed += self._sizes(self.groups[name]["flavor"])
                needed["instances"] += 1
        return any(
            needed[name] and self.charged[name] + needed[name] > limit
            for name, limit in self.snapshot.get("quota", {}).items()
        )

    def _holds(self, rule, guests, gone=(), only_in=None):
        """Judge a rule, less the servers that are `gone`."""
        members = self._members(guests, rule["members"])
        inside = {}
        for guest in members:
            domain = self._domain(guest.host, rule)
            if guest.id not in gone and only_in in (None, domain):
                inside.setdefault(domain, {})[guest.id] = guest.group
        if None in inside:
            return False
        fullest = max(map(len, inside.values()), default=0)
        match rule["type"]:
            case "affinity":
                return len(inside) <= 1
            case "anti-affinity":
                return fullest <= rule.get("max", 1)
            case "quorum":
                n = sum(
                    self.groups[g].get("count", 1) for g in rule["members"]
                )
                return fullest <= max(1, math.ceil(n / 2) - 1)
            case "spread":
                return self._even(rule, {d: len(m) for d, m in inside.items()})
            case "apart":
                return all(len(set(m.values())) == 1 for m in inside.values())
            case "exclusive":
                ours = {guest.id for guest in members}.union(gone)
                shadows = self.shadows
                if rule.get("soft"):
                    shadows = [s for s in shadows if s.deployment != self.name]
                return not any(
                    self._domain(guest.host, rule) in inside
                    for guest in guests + shadows
                    if guest.id not in ours
                )
        raise ValueError(rule["type"])

    def _open_domains(self, rule):
        return {
            self._domain(host, rule)
            for host in self.hosts
            if any(self._usable(host, group) for group in rule["members"])
        } - {None}

    def _may_be_evened(self, rule):
        """Whether new servers could even a spread out, had they the room."""
        members = self._members(self.settled, rule["members"])
        sizes = Counter(self._domain(guest.host, rule) for guest in members)
        new = sum(self.missing.get(name, 0) for name in rule["members"])
        floor = max(sizes.values(), default=0) - rule.get("max_skew", 1)
        lacking = (max(0, floor - sizes[d]) for d in self._open_domains(rule))
        return sum(lacking) <= new

    def _even(self, rule, sizes):
        least = min(
            (sizes.get(d, 0) for d in self._open_domains(rule)), default=0
        )
        return max(sizes.values(), default=0) - least <= rule.get(
            "max_skew", 1
        )

    def _moves_to_even_out(self, rule, members):
        """A member may also go nowhere, as the domains may have no room."""
        sizes = Counter(self._domain(guest.host, rule) for guest in members)
        unlabelled = sizes.pop(None, 0)
        domains = sorted(self._open_domains(rule) | sizes.keys())
        ends = (
            Counter(chosen)
            for n in range(len(members) + 1)
            for chosen in itertools.combinations_with_replacement(domains, n)
        )
        return unlabelled + min(
            (sizes - end).total() for end in ends if self._even(rule, end)
        )

    def _meets_a_move(self, rule, new):
        """Whether a new server enters a domain that a move may spoil."""
        if rule["type"] not in ALWAYS_HOLD:
            return False
        everyone = self.settled + self.shadows + new
        if rule["type"] != "exclusive":
            new = self._members(new, rule["members"])
        return any(
            not self._holds(rule, everyone, only_in=domain)
            for domain in {self._domain(g.host, rule) for g in new} - {None}
        )

    def _trespasses(self, new):
        for other in self.other_manifests:
            for rule in other.get("rules", ()):
                if rule["type"] != "exclusive" or rule.get("soft"):
                    continue
                theirs = {
                    self._domain(guest.host, rule)
                    for guest in self.settled + self.shadows
                    if guest.deployment == other["name"]
                    and guest.group in rule["members"]
                } - {None}
                if any(self._domain(g.host, rule) in theirs for g in new):
                    yield f"{other['name']} is no longer alone"

    def _turned_away_by_nova(self, new):
        """Boot the servers one by one, through Nova's group filters."""
        there = self.settled + self.shadows
        for guest in new:
            if name := guest.server_group:
                group = self.server_groups[name]
                hosts = [g.host for g in there if g.server_group == name]
                beside = hosts.count(guest.host)
                if group["policy"] == "affinity" and hosts and not beside:
                    yield f"{guest.host} has no member of {name}"
                limit = group.get("max_per_host", 1)
                if group["policy"] == "anti-affinity" and beside >= limit:
                    yield f"{guest.host} has enough members of {name}"
                if group["policy"] == "anti-affinity":
                    yield from self._crowds_a_domain(guest, group, there)
                there.append(guest)

    def _crowds_a_domain(self, guest, group, there):
        rule = {"level": group["name"].partition("@")[2]}
        if not any(self._domain(host, rule) for host in self.hosts):
            return
        domain = self._domain(guest.host, rule)
        beside = {
            g.id
            for g in there
            if g.server_group == guest.server_group
            and self._domain(g.host, rule) == domain
        }
        if not domain or len(beside) >= group.get("max_per_host", 1):
            yield f"{domain} takes no more members of {group['name']}"
