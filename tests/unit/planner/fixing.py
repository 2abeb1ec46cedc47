"""Does to the documents what a refusal's fix says."""

import copy

from tests.unit import builders as b


def changed(case, changes):
    """Edit the documents as a fix says to."""
    snapshot, manifest = copy.deepcopy(case)
    rules = {rule.get("name"): rule for rule in manifest["rules"]}
    for change in changes:
        match change:
            case {"rule": name, **setting}:
                rules[name].update(setting)
            case {"group": name, "zones": []}:
                del manifest["groups"][name]["zones"]
            case {"group": name, **setting}:
                ((key, value),) = setting.items()
                section, _, key = key.rpartition(".")
                group = manifest["groups"][name]
                target = group.setdefault(section, {}) if section else group
                target[key] = value
            case {"like": like, "hosts": count, "topology": labels}:
                for _ in range(count):
                    _add_host(snapshot, like, labels)
            case {"force": True}:
                pass
            case {"quota": name, "limit": limit}:
                snapshot["quota"][name] = limit
            case {"hold": name}:
                holds = snapshot["holds"]
                holds.remove(next(h for h in holds if h["id"] == name))
            case {"host": host, "state": state}:
                assert snapshot["hosts"][host]["state"] == "disabled"
                snapshot["hosts"][host]["state"] = state
            case {"host": host, "consumer": consumer}:
                del snapshot["allocations"][host][consumer]
            case {"host": host, "server": key}:
                left = [s for s in snapshot["servers"] if s["name"] != key]
                snapshot["servers"] = left
            case {"host": host, "empty": True}:
                _empty(snapshot, host)
            case {"host": host, "free": amounts}:
                _free(snapshot, manifest, host, amounts)
            case _:
                raise AssertionError(change)
    return snapshot, manifest


def _add_host(snapshot, like, labels):
    hosts = snapshot["hosts"]
    name = f"new-host-{sum(n.startswith('new-host-') for n in hosts) + 1}"
    hosts[name] = copy.deepcopy(hosts[like]) | {"topology": dict(labels)}
    for key in ("state", "silent", "uuid", "service", "node"):
        hosts[name].pop(key, None)
    for aggregate in snapshot.get("aggregates", ()):
        if like in aggregate.get("hosts", ()):
            aggregate["hosts"].append(name)


def _empty(snapshot, host):
    snapshot.get("allocations", {}).pop(host, None)
    snapshot["servers"] = [
        server
        for server in snapshot["servers"]
        if host not in (server["host"], *server.get("also_on", ()))
    ]
    for group in snapshot.get("server_groups", ()):
        left = {
            "/".join(filter(None, [server.get("deployment"), server["name"]]))
            for server in snapshot["servers"]
        }
        group["members"] = [key for key in group["members"] if key in left]


def _free(snapshot, manifest, host, amounts):
    """Shrink what others have on a host. Fails if they have too little."""
    cloud, deployment = b.read(snapshot, manifest)
    consumers = {k: dict(v) for k, v in cloud.allocations[host].items()}
    own = cloud.members.get(deployment.key, ())
    for name, amount in amounts.items():
        for sizes in (v for k, v in consumers.items() if k not in own):
            taken = min(amount, sizes.get(name, 0))
            sizes[name] = sizes.get(name, 0) - taken
            amount -= taken
        assert not amount, f"{host} has not that much {name} to free"
    snapshot.setdefault("allocations", {})[host] = consumers
