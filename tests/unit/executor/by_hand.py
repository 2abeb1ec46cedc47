"""What the stories of things attached by hand are told with."""

import copy

from tests.unit.executor.with_resources import FurnishedCase
from tests.unit.service.runs.test_runs import app


def web(count=1, **more):
    return app(count, **{"networks": ["net"]} | more)


class ByHandCase(FurnishedCase):
    def start(self, manifest=None, hosts=None, **sections):
        super().start(None, hosts, **sections)
        self.project_resources.add_network("back", "198.51.100.0/28")
        self.project_resources.security_groups += ["db", "web"]
        if manifest:
            self.apply(manifest)
        return self.rig

    def add_volume(self, name="w-0", doomed=False, **fields):
        machine = self.server(name)
        volume = self.project_resources.add_volume("default", **fields)
        self.project_resources.attach(machine, volume["id"])
        if doomed:
            machine.doomed.add(volume["id"])
        return volume["id"]

    def add_port(self, name="w-0", network="back"):
        """As `port create` and `server add port` do."""
        port = self.project_resources.add_port("default", network, name="mine")
        self.project_resources.plug(self.server(name), port["id"])
        return port["id"]

    def add_network(self, name="w-0", network="back"):
        """As `server add network` does: the port is Nova's to delete."""
        self.project_resources.plug(self.server(name), network=network)
        return list(self.project_resources.ports)[-1]

    def add_floating_ip(self, name="w-0"):
        return self.project_resources.add_floating_ip(self.port(name))["id"]

    def add_group(self, name="w-0"):
        self.port(name)["security_groups"].append("open")

    def add_all(self, name="w-0"):
        self.add_floating_ip(name)
        self.add_group(name)
        self.add_volume(name)
        self.add_volume(name, doomed=True)
        self.add_port(name)

    def port(self, name="w-0", network="net"):
        ports = self.project_resources.ports_of(self.server(name).id)
        return next(port for port in ports if port["network_id"] == network)

    def has(self, name="w-0"):
        """All that a member's server has, but for its own port's id."""
        machine = self.server(name)
        ports = self.project_resources.ports_of(machine.id)
        floating = self.project_resources.floating_ips.values()
        return copy.deepcopy(
            {
                "volumes": {
                    volume["id"]: volume["id"] in machine.doomed
                    for volume in self.project_resources.volumes_of(machine.id)
                },
                "ports": sorted(
                    (
                        port["network_id"],
                        "" if port["network_id"] == "net" else port["id"],
                        sorted(port["security_groups"]),
                        [
                            f["id"]
                            for f in floating
                            if f["port_id"] == port["id"]
                        ],
                    )
                    for port in ports
                ),
            }
        )

    def actions(self):
        return [line.split()[0] for line in self.rig.done()]

    def shown(self):
        rows = self.rig.answer["attachments"]
        return sorted((row["kind"], row["status"]) for row in rows)
