"""Each kind of case, and what makes its two answers agree."""

import itertools
from dataclasses import dataclass, replace

from tests.differential import server_requests
from tests.differential.cloud import HOSTS, ZONES
from tests.differential.nova import host_of, state_of

# Past this, old servers make way for new ones.
_MOST_SERVERS = 7


@dataclass(frozen=True)
class Comparison:
    kind: str
    subject: object
    # Why each refused, or None if it did not.
    bayplan: str | None
    nova: str | None

    @property
    def agrees(self):
        return (self.bayplan is None) == (self.nova is None)

    def __str__(self):
        return (
            f"{self.kind} {self.subject}\n"
            f"  Bayplan: {self.bayplan or 'planned'}\n"
            f"  Nova: {self.nova or 'done'}"
        )


def _refusal(plan):
    assert plan["outcome"] in ("planned", "refused"), plan
    return plan["refusal"] and plan["refusal"]["message"]


class Cases:
    """Each public method yields the comparisons of one case."""

    def __init__(self, lab, cloud, nova, bayplan, random, configured):
        self._lab, self._cloud, self._random = lab, cloud, random
        self._nova, self._bayplan = nova, bayplan
        self._configured = configured
        self._names = (f"s{number}" for number in itertools.count())
        # Each deployment's request, and each other server's.
        self._deployed, self._booted = {}, {}

    def any(self):
        self._make_way()
        kinds = [self.boot] * 4 + [self.create] * 3
        if self._changeable():
            kinds += [self.resize] * 3 + [self.rebuild] * 2
        if len(self._nova.servers()) > 2:
            kinds += [self.drain] * 2
        self._catch_up()
        return self._random.choice(kinds)()

    def boot(self):
        """A template's server, against the boot that Heat would ask for."""
        request = self._request()
        others = [
            uuid
            for uuid, other in self._booted.items()
            if other.project == request.project
        ]
        if others and self._random.random() < 0.25:
            hint = self._random.choice(["same_host", "different_host"])
            hints = {hint: [self._random.choice(others)]}
            request = replace(request, hints=hints)
        plan = self._bayplan.ask(
            "plan_stack",
            {"template": request.template(self._cloud)},
            project=request.project,
        )
        uuid, refusal = self._boot(request)
        yield Comparison("boot", request, _refusal(plan), refusal)
        if uuid and request.hints:
            # Its hints would bind its moves, and older APIs do not show them.
            self._nova.delete(uuid)
        elif uuid:
            self._booted[uuid] = request
            states = None, None, None, "os-stop", "pause", "suspend", "lock"
            if action := self._random.choice(states):
                self._nova.act(uuid, action, cloud=request.project)

    def create(self):
        count = self._random.choice([1, 1, 1, 2, 3])
        request = replace(self._request(), count=count)
        plan, failure = self._apply(request)
        if plan["outcome"] == "refused":
            failure = self._boot_all(request)
        elif not failure:
            self._deployed[request.name] = request
        yield Comparison("create", request, _refusal(plan), failure)

    def resize(self):
        old = self._random.choice(self._changeable())
        others = sorted(self._cloud.flavors.keys() - {old.flavor})
        new = replace(old, flavor=self._random.choice(others))
        flavor = self._cloud.flavors[new.flavor]
        yield self._change(
            "resize", old, new, lambda uuid: self._nova.resize(uuid, flavor)
        )

    def rebuild(self):
        old = self._random.choice(self._changeable())
        # A manifest replaces a volume-backed server by choice.
        if old.from_volume:
            return
        others = sorted(self._cloud.images.keys() - {old.image})
        new = replace(old, image=self._random.choice(others))
        image = {"imageRef": self._cloud.images[new.image]}
        yield self._change(
            "rebuild",
            old,
            new,
            lambda uuid: self._nova.act(uuid, "rebuild", image),
        )

    def drain(self):
        host, downtime = self._busy_host(), self._random.random() < 0.5

        def ways(server):
            if downtime or state_of(server) == "stopped":
                return self._nova.live_migrate, self._nova.cold_migrate
            return (self._nova.live_migrate,)

        try:
            yield from self._move("drain", host, ways, allow_downtime=downtime)
        finally:
            self._nova.set_service(host, status="enabled")

    def repair(self):
        self._catch_up()
        host = self._busy_host()
        self._nova.set_service(host, forced_down=True)
        try:
            self._bayplan.sees(host, "down")
            yield from self._move(
                "repair", host, lambda _: (self._nova.evacuate,)
            )
        finally:
            # Only a restart cleans up after an evacuation.
            self._lab.run("restart", host)
            self._nova.set_service(host, forced_down=False)

    def _move(self, command, host, ways, **options):
        """Carry the plan out, and then ask Nova to move what it left."""
        before = {each["id"]: each for each in self._nova.servers()}
        plan, failure = self._bayplan.carry_out(
            command, hosts=[host], apply=True, **options
        )
        assert plan["outcome"] != "undecided" and "stranded" in plan, plan
        for uuid in {step["uuid"] for step in plan["steps"]}:
            moved = host_of(self._nova.at_rest(uuid)) != host_of(before[uuid])
            refusal = failure or (None if moved else "it did not move")
            yield Comparison(
                command, self._describe(before[uuid]), None, refusal
            )
        for stranded in plan["stranded"]:
            server = before[stranded["uuid"]]
            refusal = None
            for way in ways(server):
                for target in self._targets(server):
                    if not (refusal := way(server["id"], target)):
                        break
                if not refusal:
                    break
            yield Comparison(
                command, self._describe(server), stranded["message"], refusal
            )

    def _targets(self, server):
        """Nova chooses, unless only the manifest knows the server's zone."""
        request = self._request_of(server)
        if server["id"] in self._booted or not request.zone:
            return [None]
        return [
            host
            for host in HOSTS
            if host.startswith(request.zone) and host != host_of(server)
        ]

    def _change(self, action, old, new, ask_nova):
        subject = f"{old} to {new.flavor} and {new.image}"
        plan = self._bayplan.ask("plan", new.manifest(), project=new.project)
        actions = [step["action"] for step in plan["steps"]]
        if action in actions:
            _, failure = self._apply(new)
            self._deployed[new.name] = new
            if failure:
                self._remove(new)
            return Comparison(action, subject, None, failure)
        (server,) = self._servers_of(old)
        refusal = ask_nova(server["id"])
        # Nova may have changed it, or left it in ERROR.
        if action == "rebuild":
            self._remove(old)
        instead = f"it planned {', '.join(actions)}"
        return Comparison(action, subject, _refusal(plan) or instead, refusal)

    def _changeable(self):
        """With more servers, or a zone, Nova's answer is to less."""
        return [
            request
            for request in self._deployed.values()
            if request.count == 1 and not request.zone
        ]

    def _request(self):
        name = next(self._names)
        return server_requests.any_request(self._random, self._cloud, name)

    def _apply(self, request):
        return self._bayplan.carry_out(
            "apply", request.manifest(), project=request.project
        )

    def _boot(self, request):
        return self._nova.boot(request.project, request.boot(self._cloud))

    def _boot_all(self, request):
        """Return why Nova cannot build them all. Nothing is left."""
        # A manifest with no zones may use any, whatever Nova's default is.
        any_zone = self._configured.default_zone and not request.zone
        built, refusal = [], None
        while len(built) < request.count and not refusal:
            for zone in ZONES if any_zone else [request.zone]:
                uuid, refusal = self._boot(replace(request, zone=zone))
                if uuid:
                    built.append(uuid)
                    break
        for uuid in built:
            self._nova.delete(uuid)
        return refusal

    def _make_way(self):
        while len(servers := self._nova.servers()) > _MOST_SERVERS:
            server = self._random.choice(servers)
            if self._booted.pop(server["id"], None):
                self._nova.delete(server["id"])
            else:
                self._remove(self._request_of(server))

    def _remove(self, request):
        self._catch_up()
        absent = {"name": request.name, "state": "absent"}
        self._bayplan.carry_out("apply", absent, project=request.project)
        assert not self._servers_of(request), request
        del self._deployed[request.name]

    def _busy_host(self):
        hosts = [host_of(server) for server in self._nova.servers()]
        return self._random.choice(hosts or HOSTS)

    def _servers_of(self, request):
        return [
            server
            for server in self._nova.servers()
            if server["name"].partition("-")[0] == request.name
        ]

    def _request_of(self, server):
        name = server["name"].partition("-")[0]
        return self._booted.get(server["id"]) or self._deployed[name]

    def _describe(self, server):
        where = f"{state_of(server)} on {host_of(server)}"
        return f"{server['name']}, {where}, from {self._request_of(server)}"

    def _catch_up(self):
        if self._configured.counts_servers:
            self._nova.await_counts()
        self._bayplan.catch_up(self._nova, self._cloud)
