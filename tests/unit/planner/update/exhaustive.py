"""Every way to make an update, one step at a time, as the manual describes it.

What may arrive where is the judge's, which shares nothing with the planner.
"""

import itertools
from typing import NamedTuple

from tests.cases import replay


class Placed(NamedTuple):
    id: str
    host: str
    flavor: str
    in_quota: bool = True


class Job(NamedTuple):
    server: str
    # create, migrate, resize, replace, or recreate once its original is gone.
    way: str
    optional: bool = False


def fewest_moves(snapshot, manifest, below=99):
    """Return the fewest migrations of any plan; None if it is not `below`."""
    update, best = Update(snapshot, manifest), None
    choices = list(update.kept())
    for kept in choices:
        jobs = update.jobs(kept, choices)
        if jobs is not None:
            found = update.search(kept, jobs, below if best is None else best)
            best = best if found is None else found
    return best


class Update:
    def __init__(self, snapshot, manifest):
        self.world = world = replay.World(snapshot, manifest)
        self.start = [Placed(c.id, c.host, c.flavor) for c in world.initial()]
        self.rules = [rule for rule in world.rules if rule["requested"]]
        recorded = replay.World(snapshot, None)
        self.old_rules = [r | {"requested": True} for r in recorded.rules]
        prefix = f"{manifest['name']}/"
        self.was, self.groups = (
            {n: g for n, g in each.groups.items() if n.startswith(prefix)}
            for each in (recorded, world)
        )

    def kept(self):
        """Yield the servers that are left after each choice of deletes."""
        ways = []
        for name, was in self.was.items():
            own = [c for c in self.start if replay.group_of(c.id) == name]
            group = self.groups.get(name, was | {"count": 0})
            surplus = max(0, len(own) - group["count"])
            if surplus and (was.get("protected") or group.get("protected")):
                return
            ways.append(itertools.combinations(own, surplus))
        for dropped in itertools.product(*ways):
            gone = set(itertools.chain(*dropped))
            yield [copy for copy in self.start if copy not in gone]

    def jobs(self, kept, choices):
        """Return what has to be done and what may, or None if forbidden."""
        jobs, stayers = [], []
        for name, group in self.groups.items():
            own = [c for c in kept if replay.group_of(c.id) == name]
            new = range(group["count"] - len(own))
            jobs += (Job(f"{name}-new{n}", "create") for n in new)
            for copy in own:
                way = self._way(copy)
                if way in ("replace", "rebuild") and group.get("protected"):
                    return None
                if way != "replace" and self._restarts(copy.id):
                    stuck = not self._policy(name)["max_unavailable"]
                    rebuilt = group["image"] != self.was[name]["image"]
                    if stuck or (rebuilt and group.get("protected")):
                        return None
                if way in (None, "rebuild"):
                    stayers.append(copy)
                else:
                    jobs.append(Job(copy.id, way))
        broken = self._broken(choices)
        # `replace` is for what the manifest asks, and not for drift.
        asked = not broken or any(r not in self.old_rules for r in broken)
        movable = self._linked(broken, jobs)
        for copy in stayers:
            if (name := replay.group_of(copy.id)) in movable:
                if not (asked and self._policy(name)["replace"]):
                    jobs.append(Job(copy.id, "migrate", optional=True))
                elif not self.groups[name].get("protected"):
                    jobs.append(Job(copy.id, "replace", optional=True))
        return frozenset(jobs)

    def search(self, kept, jobs, below):
        best, costs, self.all_jobs = None, {}, jobs
        todo = [(frozenset(kept), jobs, 0)]
        while todo:
            copies, jobs, cost = todo.pop()
            owed = [job for job in jobs if not job.optional]
            least = cost + sum(job.way == "migrate" for job in owed)
            if least >= below or costs.get((copies, jobs), 99) <= cost:
                continue
            costs[copies, jobs] = cost
            if self.is_done(copies, jobs):
                best = below = cost
                continue
            for job in sorted(jobs):
                more = cost + (job.way == "migrate")
                todo += ((*s, more) for s in self.steps(copies, jobs, job))
        return best

    def is_done(self, copies, jobs):
        return all(job.optional for job in jobs) and not any(
            self.world.broken(rule, copies) for rule in self.rules
        )

    def _policy(self, name):
        return {
            "strategy": "auto",
            "canaries": 1,
            "max_in_flight": 1,
            "max_unavailable": 1,
            "replace": False,
        } | self.groups[name].get("update", {})

    def _way(self, copy):
        name = replay.group_of(copy.id)
        group, was = self.groups[name], self.was[name]
        zones, way = group.get("zones"), None
        if group["flavor"] != copy.flavor:
            way = "resize"
        elif zones and self.world.domain(copy.host, "zone") not in zones:
            way = "migrate"
        elif group["image"] != was["image"]:
            way = "rebuild"
        if group.get("user_data") != was.get("user_data") or (
            way and self._policy(name)["replace"]
        ):
            return "replace"
        return way

    def _restarts(self, server):
        name = replay.group_of(server)
        group, was = self.groups[name], self.was[name]
        return any(group[key] != was[key] for key in ("flavor", "image"))

    def _broken(self, choices):
        """Return the rules that the servers which need not move break."""

        def stayers(copies):
            return [
                copy
                for copy in copies
                if replay.group_of(copy.id) not in self.was
                or (
                    replay.group_of(copy.id) in self.groups
                    and self._way(copy) in (None, "rebuild")
                )
            ]

        def breaks(rule):
            if rule["type"] != "spread":
                return self.world.broken(rule, stayers(self.start))
            # Arrivals may even out a spread, and deletes may break one.
            size = sum(self.groups[g]["count"] for g in rule["members"])
            return all(
                self.world.broken(rule, kept)
                and size
                == sum(replay.group_of(c.id) in rule["members"] for c in kept)
                for kept in map(stayers, choices)
            )

        return list(filter(breaks, self.rules))

    def _linked(self, broken, jobs):
        """Return the groups whose servers may move for a rule's sake."""
        found = {name for rule in broken for name in rule["members"]}
        if any(rule["type"] == "exclusive" for rule in broken):
            found.update(self.groups)
        moving = {replay.group_of(j.server) for j in jobs if j.way != "create"}
        for rule in self.rules * len(self.rules):
            if (found | moving).intersection(rule["members"]):
                found.update(rule["members"])
        return found

    def steps(self, copies, jobs, job):
        """Yield the servers and jobs after each step that a job can take."""
        name = replay.group_of(job.server)
        group, policy = self.groups[name], self._policy(name)
        prefix = name.rpartition("/")[0]
        needs = {f"{prefix}/{each}" for each in group.get("depends_on", ())}
        earlier = {j for j in jobs if replay.group_of(j.server) in needs}
        down = [
            each.server
            for each in jobs
            if each.way == "recreate" and replay.group_of(each.server) == name
        ]
        if not all(each.optional for each in earlier) or not (
            job.way == "recreate" or self._within_pace(jobs, job, down)
        ):
            return
        rest = jobs - earlier - {job}
        old = next((c for c in copies if c.id == job.server), None)
        may_stop = len(down) < policy["max_unavailable"]
        if job.way == "replace":
            if may_stop and policy["strategy"] != "surge":
                yield copies - {old}, rest | {Job(job.server, "recreate")}
            if policy["strategy"] == "delete-first":
                return
        elif old and self._restarts(job.server) and not may_stop:
            return
        for host in self.world.cloud["hosts"]:
            new = Placed(job.server, host, group["flavor"])
            if job.way in ("migrate", "resize") and host == old.host:
                continue
            after = copies - {old} | {new}
            charged = [*copies, new] if job.way == "replace" else after
            built = job.way == "replace"
            if not self.world.objection(copies, new, built) and (
                job.way == "migrate" or not self.world.over_quota(charged)
            ):
                yield after, rest

    def _within_pace(self, jobs, job, down):
        """Whether a change may begin while some originals are deleted."""
        if not down:
            return True
        name = replay.group_of(job.server)
        policy, open_ = self._policy(name), {each.server for each in jobs}
        done = sum(
            replay.group_of(each.server) == name and each.server not in open_
            for each in self.all_jobs
        )
        hosts = {copy.id: copy.host for copy in self.start}
        zones = {
            self.world.domain(hosts[server], "zone") if server in hosts else ""
            for server in (job.server, *down)
        }
        return (
            len(down) < policy["max_in_flight"]
            and not done < policy["canaries"] <= done + len(down)
            and len(zones) == 1
        )
