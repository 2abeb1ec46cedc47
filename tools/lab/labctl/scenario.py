"""Steps shared by `smoke` and `capture`. Each waits for its own outcome."""

import contextlib
import sys

from . import LabError, processes, wait_for
from .client import Cloud
from .provision import NETWORK
from .services import daemons
from .settings import PROJECTS, Settings

HOST = "OS-EXT-SRV-ATTR:host"
TASK = "OS-EXT-STS:task_state"
MIGRATING = {
    "queued",
    "accepted",
    "preparing",
    "running",
    "pre-migrating",
    "migrating",
    "post-migrating",
    "confirming",
    "reverting",
}


def check(condition, complaint):
    if not condition:
        raise LabError(complaint)


def run(scenario):
    try:
        scenario(Settings.load())
    except LabError as error:
        sys.exit(f"lab: {error}")


class Operator:
    """An administrator, with the ordinary projects at hand."""

    def __init__(self, settings):
        self.settings = settings
        self.admin = Cloud(settings)
        self.nova = self.admin.nova
        self.projects = {name: Cloud(settings, name) for name in PROJECTS}
        self.images = {
            image["name"]: image["id"]
            for image in self.admin.glance.get("/v2/images")["images"]
        }
        networks = self.admin.neutron.get(f"/v2.0/networks?name={NETWORK}")[
            "networks"
        ]
        self.network = networks[0]["id"]

    def show(self, server):
        return self.nova.get(f"/servers/{server}")["server"]

    def host(self, server):
        return self.show(server)[HOST]

    def reach(self, server, status):
        def probe():
            seen = self.show(server)
            fault = seen.get("fault", {}).get("message")
            check(
                seen["status"] != "ERROR" or status == "ERROR",
                f"{seen['name']} failed: {fault}",
            )
            return (
                seen["status"] == status
                and not seen[TASK]
                and not any(
                    migration["status"] in MIGRATING
                    for migration in self.nova.get(
                        f"/os-migrations?instance_uuid={server}"
                    )["migrations"]
                )
            )

        wait_for(f"server {server} to be {status}", probe, 90, 0.4)

    def act(self, server, action, arguments=None, then="ACTIVE"):
        self.nova.post(f"/servers/{server}/action", {action: arguments})
        self.reach(server, then)

    def move(self, server, action, arguments=None, then="ACTIVE"):
        """Like `act`, for an action that must change the host."""
        source = self.host(server)
        self.act(server, action, arguments, then)
        target = self.host(server)
        check(target != source, f"{action} left server {server} on {source}")
        return f"{source} -> {target}"

    def live_migrate(self, server):
        return self.move(
            server, "os-migrateLive", {"host": None, "block_migration": "auto"}
        )

    def delete(self, server):
        self.nova.delete(f"/servers/{server}")
        wait_for(
            f"server {server} to go",
            lambda: not self.nova.find(f"/servers/{server}"),
        )

    def set_service(self, host, **changes):
        (service,) = self.nova.get(
            f"/os-services?binary=nova-compute&host={host}"
        )["services"]
        self.nova.put(f"/os-services/{service['id']}", changes)

    @contextlib.contextmanager
    def forced_down(self, host):
        self.set_service(host, forced_down=True)
        try:
            yield
        finally:
            # Only a starting nova-compute clears away what was evacuated from
            # it, and until then Nova refuses to lift the flag.
            daemon = daemons(self.settings)[f"compute-{host}"]
            processes.stop([daemon.name])
            daemon.start()
            daemon.wait()
            self.set_service(host, forced_down=False)

    def providers(self):
        """What Placement holds, by provider name."""
        placement, found = self.admin.placement, {}
        for provider in placement.get("/resource_providers")[
            "resource_providers"
        ]:
            path = f"/resource_providers/{provider['uuid']}"
            found[provider["name"]] = {
                "uuid": provider["uuid"],
                "inventories": placement.get(path + "/inventories")[
                    "inventories"
                ],
                "usages": placement.get(path + "/usages")["usages"],
                "allocations": {
                    consumer: held["resources"]
                    for consumer, held in placement.get(path + "/allocations")[
                        "allocations"
                    ].items()
                },
            }
        return dict(sorted(found.items()))
