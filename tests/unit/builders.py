"""Snapshots and manifests in a few words, and plans for them.

Everything made here is a plain document, as a user would write it.
"""

from collections import Counter

from bayplan.formats import manifest as _manifest
from bayplan.formats import snapshot as _snapshot
from bayplan.model.plan import Outcome, Plan, PlannedServer
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action, Step
from bayplan.planner import planning
from bayplan.planner.budget import Budget

# c4 has four VCPUs and 4 GiB.
FLAVORS = {f"c{n}": {"vcpus": n, "ram_mb": 1024 * n} for n in range(1, 9)}


def host(vcpus=8, *, rack=None, zone=None, capacity=(), **more):
    """A host with 1 GiB for each VCPU, unless `capacity` says otherwise."""
    labels = {"zone": zone, "rack": rack}
    return {
        "capacity": {"VCPU": vcpus, "MEMORY_MB": 1024 * vcpus}
        | dict(capacity),
        "topology": {level: name for level, name in labels.items() if name},
        **more,
    }


def hosts(*sizes):
    """Hosts h1, h2 and so on, with these many VCPUs."""
    return {f"h{n}": host(vcpus) for n, vcpus in enumerate(sizes, 1)}


def racks(count, hosts_each=1, vcpus=8):
    """Hosts r1-h1, r1-h2 and so on, in racks r1, r2 and so on."""
    return {
        f"r{rack}-h{n}": host(vcpus, rack=f"r{rack}")
        for rack in range(1, count + 1)
        for n in range(1, hosts_each + 1)
    }


def snapshot(hosts, *, flavors=(), **sections):
    return {"hosts": hosts, "flavors": FLAVORS | dict(flavors), **sections}


def server(name, host, flavor="c1", **more):
    """A server called app/db-0 belongs to that deployment."""
    deployment, _, name = name.rpartition("/")
    if deployment:
        more["deployment"] = deployment
    return {"name": name, "host": host, "flavor": flavor, **more}


def hold(manifest, *slots, **more):
    return {
        "id": f"hold-{manifest['name']}",
        "manifest": manifest,
        "slots": list(slots),
        **more,
    }


def slot(group, host, flavor="c1", **more):
    sizes = FLAVORS[flavor]
    resources = {"VCPU": sizes["vcpus"], "MEMORY_MB": sizes["ram_mb"]}
    return {
        "group": group,
        "host": host,
        "flavor": flavor,
        "resources": resources,
        "charge": resources | {"instances": 1},
        **more,
    }


def manifest(*rules, name="app", **groups):
    return {"name": name, "groups": groups, "rules": list(rules)}


def group(count=1, flavor="c1", **more):
    return {"count": count, "flavor": flavor, **more}


def rule(kind, *members, **more):
    return {"type": kind, "members": list(members), **more}


def read(snapshot, manifest):
    """Return the model's cloud and deployment."""
    cloud = _snapshot.read(snapshot)
    return cloud, _manifest.read(manifest, cloud.default_project)


def endless(quick=False):
    """A budget whose clock stands still, so a busy machine fails no test."""
    return Budget(600, lambda: 0.0, quick=quick)


def plan(snapshot, manifest, quick=False, **options):
    cloud, deployment = read(snapshot, manifest)
    return planning.plan(
        cloud, deployment, endless(quick), PlanOptions(**options)
    )


def plan_to(cloud, deployment, layout):
    """Write a plan for any layout, good or bad, without the planner."""
    servers = [
        PlannedServer(str(server.member), server.flavor.name, server.host)
        for server in cloud.servers_of(deployment.key)
    ]
    steps = []
    for name, hosts in layout.items():
        prefix = f"{deployment.name}/{name}-"
        first = sum(server.id.startswith(prefix) for server in servers)
        for number, host in enumerate(hosts, first):
            new = f"{prefix}{number}"
            servers.append(
                PlannedServer(new, deployment.groups[name].flavor, host)
            )
            steps.append(
                Step(len(steps) + 1, Action.CREATE, new, host, (), "new")
            )
    return Plan(
        Outcome.PLANNED,
        deployment.name,
        deployment.project,
        tuple(servers),
        tuple(steps),
    )


def layout(plan):
    """Return the hosts of each group's new servers, in order."""
    found = {}
    for step in plan.steps:
        if step.action is Action.CREATE:
            name = step.server.partition("/")[2].rpartition("-")[0]
            found.setdefault(name, []).append(step.host)
    return {name: sorted(hosts) for name, hosts in found.items()}


def shares(plan, level="host"):
    """Return how many servers end in each domain, most first."""
    domains = Counter(
        server.host if level == "host" else server.topology.get(level)
        for server in plan.servers
    )
    return sorted(domains.values(), reverse=True)
