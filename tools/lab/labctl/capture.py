"""`lab capture FOLDER`: record a fixed scenario, and Placement's view."""

import contextlib
import json
import re
import sys
from pathlib import Path

from . import say
from .bus import Listener
from .scenario import HOST, Operator, check, run
from .settings import HOME, SOURCE

FIELDS = (
    "event_type",
    "publisher_id",
    "timestamp",
    "message_id",
    "priority",
    "payload",
)
SECRET_KEY = re.compile(r"password|admin_?pass|token|secret", re.IGNORECASE)


class Recording(Operator):
    def __init__(self, settings):
        super().__init__(settings)
        self.bus = Listener(settings)
        self.steps = []

    @contextlib.contextmanager
    def step(self, name):
        """Note a step's lines, and what Placement held after it."""
        start = len(self.bus.messages)
        yield
        self.bus.settle()
        end = len(self.bus.messages)
        self.steps.append(
            {
                "step": name,
                "first_line": start + 1,
                "last_line": end,
                "usages": {
                    host: provider["usages"]
                    for host, provider in self.providers().items()
                    if provider["allocations"]
                },
            }
        )
        say(f"{name}: {end - start} notifications")

    def create(
        self, project, name, flavor, count=1, group=None, then="ACTIVE", **more
    ):
        nova = self.projects[project].nova
        request = {
            "server": {
                "name": name,
                "flavorRef": flavor,
                "imageRef": self.images["image-a"],
                "networks": [{"uuid": self.network}],
                "min_count": count,
                "max_count": count,
                "return_reservation_id": True,
                **more,
            }
        }
        if group:
            request["os:scheduler_hints"] = {"group": group}
        reservation = nova.post("/servers", request)["reservation_id"]
        made = nova.get(f"/servers?reservation_id={reservation}")["servers"]
        servers = [
            server["id"]
            for server in sorted(made, key=lambda server: server["name"])
        ]
        for server in servers:
            self.reach(server, then)
        return servers

    def servers(self):
        return self.nova.get("/servers/detail?all_tenants=1")["servers"]


def play_flavors_and_aggregates(r):
    nova, host = r.nova, r.settings.hosts[0].name
    with r.step("flavor create"):
        nova.post(
            "/flavors",
            {
                "flavor": {
                    "id": "huge",
                    "name": "huge",
                    "ram": 1024,
                    "disk": 1,
                    "vcpus": r.settings.vcpus * 4,
                }
            },
        )
    with r.step("flavor update"):
        nova.put(
            "/flavors/huge", {"flavor": {"description": "fits on no host"}}
        )
        nova.post(
            "/flavors/huge/os-extra_specs",
            {"extra_specs": {"lab:tier": "gold"}},
        )
    with r.step("failed create (NoValidHost)"):
        (failed,) = r.create("beta", "too-big", "huge", then="ERROR")
    with r.step("delete of the failed server"):
        r.delete(failed)
    with r.step("flavor delete"):
        nova.delete("/flavors/huge")
    with r.step("aggregate create"):
        made = nova.post(
            "/os-aggregates", {"aggregate": {"name": "fast-disks"}}
        )
        path = f"/os-aggregates/{made['aggregate']['id']}"
    with r.step("aggregate add host"):
        nova.post(path + "/action", {"add_host": {"host": host}})
    with r.step("aggregate metadata"):
        nova.post(
            path + "/action", {"set_metadata": {"metadata": {"disks": "nvme"}}}
        )
    with r.step("aggregate rename"):
        nova.put(path, {"aggregate": {"name": "nvme"}})
    with r.step("aggregate remove host"):
        nova.post(path + "/action", {"remove_host": {"host": host}})
    with r.step("aggregate delete"):
        nova.delete(path)


def play_servers(r):
    alpha = r.projects["alpha"].nova
    with r.step("server group create"):
        group = alpha.post(
            "/os-server-groups",
            {"server_group": {"name": "apart", "policy": "anti-affinity"}},
        )["server_group"]["id"]
    with r.step("create"):
        (db,) = r.create("beta", "db", "large", availability_zone="az1")
    with r.step("multi-create"):
        web1, web2, web3 = r.create(
            "alpha", "web", "small", count=3, group=group
        )
    with r.step("create of a short-lived server"):
        (scratch,) = r.create("beta", "scratch", "tiny")
    with r.step("stop"):
        r.act(db, "os-stop", then="SHUTOFF")
    with r.step("start"):
        r.act(db, "os-start")
    with r.step("resize (to be confirmed)"):
        r.move(web1, "resize", {"flavorRef": "medium"}, "VERIFY_RESIZE")
    with r.step("resize confirm"):
        r.act(web1, "confirmResize")
    with r.step("resize (to be reverted)"):
        r.move(db, "resize", {"flavorRef": "xlarge"}, "VERIFY_RESIZE")
    with r.step("resize revert"):
        r.move(db, "revertResize")
    with r.step("live migration"):
        r.live_migrate(web2)
    with r.step("cold migration"):
        r.move(web3, "migrate", then="VERIFY_RESIZE")
    with r.step("cold migration confirm"):
        r.act(web3, "confirmResize")
    with r.step("rebuild"):
        r.act(web1, "rebuild", {"imageRef": r.images["image-b"]})
    with r.step("shelve and offload"):
        r.act(db, "shelve", then="SHELVED_OFFLOADED")
    with r.step("unshelve"):
        r.act(db, "unshelve")
    with r.step("delete"):
        r.delete(scratch)
    host = r.host(web2)
    with r.step("service disable"):
        r.set_service(host, status="disabled", disabled_reason="maintenance")
    with r.step("service enable"):
        r.set_service(host, status="enabled")
    with contextlib.ExitStack() as outage:
        with r.step("service force-down"):
            outage.enter_context(r.forced_down(host))
        with r.step("evacuate"):
            for server in r.servers():
                if server[HOST] == host:
                    r.move(server["id"], "evacuate", {})
        with r.step("host restart and end of force-down"):
            outage.close()
    with r.step("server group delete"):
        alpha.delete(f"/os-server-groups/{group}")


def scrub(value, settings):
    """Remove credentials, and local paths from tracebacks."""
    if isinstance(value, dict):
        return {
            key: "***"
            if SECRET_KEY.search(key) and item
            else scrub(item, settings)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [scrub(item, settings) for item in value]
    if isinstance(value, str):
        for private, public in (
            (settings.password, "***"),
            (HOME, "$LAB_HOME"),
            (SOURCE, "lab"),
            (sys.base_prefix + "/lib/", "$PYTHON/lib/"),
        ):
            value = value.replace(str(private), public)
    return value


def capture(settings):
    folder = Path(sys.argv[1])
    r = Recording(settings)
    check(
        not r.servers(), "the capture must start from a cloud with no servers"
    )
    folder.mkdir(parents=True, exist_ok=True)

    def save(name, value):
        (folder / name).write_text(
            json.dumps(scrub(value, settings), indent=1) + "\n"
        )

    save(
        "initial-state.json",
        {
            "providers": r.providers(),
            "aggregates": r.nova.get("/os-aggregates")["aggregates"],
            "services": r.nova.get("/os-services?binary=nova-compute")[
                "services"
            ],
        },
    )
    play_flavors_and_aggregates(r)
    play_servers(r)
    r.bus.close()
    with open(folder / "notifications.jsonl", "w") as lines:
        for message in r.bus.messages:
            record = scrub(
                {field: message[field] for field in FIELDS}, settings
            )
            print(json.dumps(record, separators=(",", ":")), file=lines)
    save("steps.json", r.steps)
    servers = r.servers()
    save(
        "placement-final.json",
        {
            "providers": r.providers(),
            "servers": {
                server["id"]: {
                    "name": server["name"],
                    "host": server[HOST],
                    "flavor": server["flavor"]["original_name"],
                    "status": server["status"],
                }
                for server in servers
            },
        },
    )
    for server in servers:
        r.delete(server["id"])
    say(f"wrote {len(r.bus.messages)} notifications to {folder}")


if __name__ == "__main__":
    run(capture)
