"""Judge a plan from outside: replay its steps and check capacity and rules.

Shares nothing with the planner. Inputs are the snapshot, manifest and plan
documents, as plain dictionaries, in the spellings that the
cases use. Not judged: canaries, max_in_flight, depends_on, soft rules.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

Doc = dict[str, Any]
ARRIVALS = ("create", "migrate", "evacuate", "resize")
MOVES = ("migrate", "evacuate")
ALWAYS_HOLD = ("anti-affinity", "quorum", "exclusive", "apart")
# How the id of a held slot starts.
HELD = "held:"


class Wrong(Exception):
    """The plan is not a right answer."""


@dataclass(eq=False)
class Copy:
    """One server on one host. A move or a replacement has two at once."""

    id: str
    host: str
    flavor: str
    serving: bool = True
    in_quota: bool = True


def demand(flavor: Doc) -> Counter[str]:
    amounts = Counter(
        VCPU=flavor["vcpus"],
        MEMORY_MB=flavor["ram_mb"],
        DISK_GB=flavor.get("disk_gb", 0),
    )
    for key, value in flavor.get("extra_specs", {}).items():
        if key.startswith("resources:"):
            amounts[key.removeprefix("resources:")] = int(value)
    return +amounts


def group_of(server_id: str) -> str:
    return server_id.rpartition("-")[0]


class World:
    """A snapshot, with the request's manifest in place of the stored one."""

    def __init__(
        self,
        cloud: Doc,
        request: Doc | None,
        draining: tuple[str, ...] = (),
        repairing: bool = False,
    ) -> None:
        self.cloud, self.request, self.draining = cloud, request, draining
        self.manifests = {m["name"]: m for m in cloud.get("deployments", [])}
        if request:
            self.manifests[request["name"]] = request
        self.repairing = repairing
        self.held = [s for h in cloud.get("holds", ()) for s in h["slots"]]
        self.server_groups = [
            group
            for group in cloud.get("server_groups", ())
            if not group["policy"].startswith("soft")
        ]
        self.demands = {n: demand(f) for n, f in cloud["flavors"].items()}
        self.groups = {
            f"{name}/{group}": spec
            for name, manifest in self.manifests.items()
            if manifest.get("state") != "absent"
            for group, spec in manifest.get("groups", {}).items()
        }
        self.rules = [
            {
                **rule,
                "members": [f"{name}/{g}" for g in rule["members"]],
                "requested": manifest is request or repairing,
            }
            for name, manifest in self.manifests.items()
            if manifest.get("state") != "absent"
            for rule in manifest.get("rules", [])
            if not rule.get("soft")
        ]

    def initial(self) -> list[Copy]:
        return [
            Copy(
                f"{s['deployment']}/{s['name']}"
                if "deployment" in s
                else s["name"],
                s["host"],
                s["flavor"],
            )
            for s in self.cloud.get("servers", [])
        ] + [
            Copy(f"{HELD}{n}", slot["host"], slot["flavor"])
            for n, slot in enumerate(self.held)
        ]

    def in_server_group(self, server_id: str, group: Doc) -> bool:
        spec = self.groups.get(group_of(server_id), {})
        joins = spec.get("server_group") == group.get("id", group["name"])
        return joins or server_id in group.get("members", ())

    def turned_away(self, copies: list[Copy], new: Copy, built: bool) -> bool:
        """Whether Nova's group filters reject the host of an arrival.

        Unlike a server that moves, one that is `built` is a further member.
        """
        for group in self.server_groups:
            if self.in_server_group(new.id, group):
                hosts = self.hosts_of(group, copies)
                if group["policy"] == "affinity":
                    return bool(hosts) and new.host not in hosts
                most = group.get("max_per_host", 1)
                if hosts.count(new.host) >= most:
                    return True
                was = self.ids_by_domain(group, copies)
                return any(
                    domain is None
                    or (
                        (built or new.id not in was[domain])
                        and len(was[domain]) >= most
                    )
                    for domain in self.ids_by_domain(group, [new])
                )
        return False

    def hosts_of(self, group: Doc, copies: list[Copy]) -> list[str]:
        return [c.host for c in copies if self.in_server_group(c.id, group)]

    def ids_by_domain(
        self, group: Doc, copies: list[Copy]
    ) -> dict[str | None, set[str]]:
        """Sort members by the level that ends the group's name, if any."""
        level = group["name"].partition("@")[2]
        labels = {
            name: host.get("topology", {}).get(level)
            for name, host in self.cloud["hosts"].items()
        }
        found: dict[str | None, set[str]] = defaultdict(set)
        for copy in copies if any(labels.values()) else ():
            if self.in_server_group(copy.id, group):
                found[labels[copy.host]].add(copy.id)
        return found

    def server_group_broken(self, group: Doc, copies: list[Copy]) -> bool:
        hosts = Counter(self.hosts_of(group, copies))
        if group["policy"] == "affinity":
            return len(hosts) > 1
        domains = self.ids_by_domain(group, copies)
        sizes = *hosts.values(), *map(len, domains.values())
        return None in domains or any(
            n > group.get("max_per_host", 1) for n in sizes
        )

    def may_move(self, copy: Copy) -> bool:
        """Whether a drain, a repair or making room may move a server."""
        spec = self.groups.get(group_of(copy.id), {})
        down = self.cloud["hosts"][copy.host].get("state") == "down"
        return (
            not copy.id.startswith(HELD)
            and (self.repairing or not down)
            and (copy.host in self.draining or not spec.get("protected"))
        )

    def objection(
        self, copies: list[Copy], new: Copy, built: bool = False
    ) -> str | None:
        """Say why a server may not arrive while all of these are there."""
        during, group = [*copies, new], group_of(new.id)
        if not self.usable(new.host, group):
            return "the host may not take it"
        if self.overfull(during, new.host):
            return "the host is over capacity"
        if self.turned_away(copies, new, built):
            return "Nova's server group rejects the host"
        earlier = [copy.host for copy in copies if copy.id == new.id]
        for rule in self.rules:
            level = rule.get("level", "host")
            if (
                rule["type"] in ALWAYS_HOLD
                and (group in rule["members"] or rule["type"] == "exclusive")
                and self.domain(new.host, level)
                not in [self.domain(host, level) for host in earlier]
                and self.broken(rule, during, only_at=new.host)
            ):
                return f"breaks {rule['type']} on the way"
        return None

    def domain(self, host: str, level: str) -> str | None:
        if level == "host":
            return host
        return self.cloud["hosts"][host].get("topology", {}).get(level)

    def usable(self, host: str, group: str) -> bool:
        zones = self.groups.get(group, {}).get("zones")
        return (
            self.cloud["hosts"][host].get("state", "up") == "up"
            and host not in self.draining
            and (not zones or self.domain(host, "zone") in zones)
        )

    def overfull(self, copies: list[Copy], host: str) -> bool:
        used: dict[str, int] = {}
        for copy in copies:
            if copy.host == host:
                for name, amount in self.demands[copy.flavor].items():
                    used[name] = used.get(name, 0) + amount
        capacity = self.cloud["hosts"][host]["capacity"]
        return any(n > capacity.get(name, 0) for name, n in used.items())

    def over_quota(self, copies: list[Copy]) -> bool:
        owned = [
            self.demands[c.flavor]
            for c in copies
            if c.in_quota and ("/" in c.id or c.id.startswith(HELD))
        ]
        return any(
            sum(d[name] for d in owned) > limit
            for name, limit in self.cloud.get("quota", {}).items()
        )

    def broken(
        self, rule: Doc, copies: list[Copy], only_at: str | None = None
    ) -> bool:
        """Whether a rule is broken, anywhere or in one host's domain."""
        level, kind = rule.get("level", "host"), rule["type"]
        inside: dict[str | None, set[str]] = {}
        foreign = set()
        for copy in copies:
            domain = self.domain(copy.host, level)
            if only_at and domain != self.domain(only_at, level):
                continue
            if group_of(copy.id) in rule["members"]:
                inside.setdefault(domain, set()).add(copy.id)
            else:
                foreign.add(domain)
        if not inside:
            return False
        if None in inside:
            return True
        fullest = max(map(len, inside.values()))
        if kind == "affinity":
            return len(inside) > 1
        if kind == "anti-affinity":
            return fullest > rule.get("max", 1)
        if kind == "quorum":
            size = sum(self.groups[g].get("count", 1) for g in rule["members"])
            return fullest > max(1, math.ceil(size / 2) - 1)
        if kind == "exclusive":
            return bool(foreign & inside.keys())
        if kind == "apart":
            return any(
                len(set(map(group_of, ids))) > 1 for ids in inside.values()
            )
        if kind == "spread":
            domains = {
                self.domain(h, level)
                for h in self.cloud["hosts"]
                if any(self.usable(h, g) for g in rule["members"])
            }
            emptiest = min(
                (len(inside.get(d, ())) for d in domains - {None}), default=0
            )
            return fullest - emptiest > rule.get("max_skew", 1)
        raise ValueError(f"unknown rule type {kind}")


class Replay:
    """One run of a plan, in an order chosen at random among those allowed."""

    def __init__(self, world: World, plan: Doc) -> None:
        self.world, self.steps = world, plan["steps"]
        self.copies = world.initial()
        self.before = {c.id for c in self.copies}
        self.flavors = {c.id: c.flavor for c in self.copies} | {
            s["id"]: s["flavor"] for s in plan["servers"]
        }
        self.confirmed_later = {
            s["server"] for s in self.steps if s["action"] == "confirm"
        }

    def run(self, rng: random.Random) -> list[Copy]:
        waiting, running, done = list(self.steps), [], set()
        eagerness = rng.choice((0.5, 1.0))
        while waiting or running:
            ready = [s for s in waiting if done.issuperset(s["after"])]
            if ready and (not running or rng.random() < eagerness):
                step = rng.choice(ready)
                waiting.remove(step)
                running.append(step)
                self.start(step)
            elif running:
                step = running.pop(rng.randrange(len(running)))
                self.finish(step)
                done.add(step["id"])
            else:
                raise Wrong("steps wait for each other, or for no such step")
        return self.copies

    def of(self, step: Doc) -> list[Copy]:
        found = [c for c in self.copies if c.id == step["server"]]
        if not found:
            raise Wrong(f"step {step['id']}: no server {step['server']}")
        return found

    def start(self, step: Doc) -> None:
        if step["action"] in ARRIVALS:
            self.arrive(step)
        if step["action"] in ("delete", "stop", "resize", "rebuild"):
            self.of(step)[0].serving = False
            self.check_availability(step)

    def arrive(self, step: Doc) -> None:
        world, server, host = self.world, step["server"], step["host"]
        at = f"step {step['id']} ({step['action']} {server} on {host})"
        flavor = self.flavors[server]
        if step["action"] in MOVES:
            source = self.of(step)[0]
            flavor = source.flavor
            down = world.cloud["hosts"][source.host].get("state") == "down"
            if down != (step["action"] == "evacuate"):
                raise Wrong(f"{at}: only a down host's servers are evacuated")
            asked = world.request and server.startswith(
                f"{world.request['name']}/"
            )
            if not (asked or world.may_move(source)):
                raise Wrong(f"{at}: it may not be moved")
        if step["action"] != "create":
            self.of(step)[0].in_quota = False
            if self.of(step)[0].host == host:
                raise Wrong(f"{at}: it is on that host already")
        new = Copy(server, host, flavor, serving=False)
        built = step["action"] == "create"
        if objection := world.objection(self.copies, new, built):
            raise Wrong(f"{at}: {objection}")
        self.copies.append(new)
        if step["action"] not in MOVES and world.over_quota(self.copies):
            raise Wrong(f"{at}: over quota")

    def finish(self, step: Doc) -> None:
        action = step["action"]
        if action in (*ARRIVALS, "start", "rebuild"):
            self.of(step)[-1].serving = True
        if action in (*MOVES, "delete", "confirm") or (
            action == "resize" and step["server"] not in self.confirmed_later
        ):
            self.copies.remove(self.of(step)[0])

    def check_availability(self, step: Doc) -> None:
        group = group_of(step["server"])
        spec = self.world.groups.get(group)
        if spec is None:
            return
        had = sum(group_of(i) == group for i in self.before)
        serving = {
            c.id for c in self.copies if c.serving and group_of(c.id) == group
        }
        allowed = spec.get("update", {}).get("max_unavailable", 1)
        if len(serving) < min(had, spec.get("count", 1)) - allowed:
            raise Wrong(f"step {step['id']}: too many of {group} are down")


def judge(world: World, plan: Doc, orders: int = 12) -> list[Copy]:
    """Return the servers as the plan leaves them, or raise Wrong."""
    for seed in range(orders):
        end = Replay(world, plan).run(random.Random(seed))
    where = {c.id: c.host for c in end}
    if len(where) != len(end):
        raise Wrong("a replaced server is never removed")
    for server in plan["servers"]:
        if where.get(server["id"]) != server["host"]:
            raise Wrong(f"the steps do not put {server['id']} where promised")
    counts = Counter(group_of(i) for i in where if "/" in i)
    wanted = Counter({g: s.get("count", 1) for g, s in world.groups.items()})
    if counts != +wanted:
        raise Wrong(f"group sizes are {dict(counts)}, not {dict(wanted)}")
    for copy in end:
        spec = world.groups.get(group_of(copy.id))
        if spec and copy.flavor != spec["flavor"]:
            raise Wrong(f"{copy.id} ends with flavor {copy.flavor}")
    if plan["outcome"] != "partial":
        for rule in world.rules:
            owed = rule["requested"] or not world.broken(rule, world.initial())
            if owed and world.broken(rule, end):
                raise Wrong(f"{rule['type']} over {rule['members']} is broken")
    return end
