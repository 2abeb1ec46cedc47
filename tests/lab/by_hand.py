"""A project whose servers get volumes, ports and floating IPs by hand."""

from tests.lab.applying import ApplyCase
from tests.unit.service.story import eventually


class ByHandCase(ApplyCase):
    def setUp(self):
        super().setUp()
        self.cinder, self.neutron = (
            self.alpha.block_storage,
            self.alpha.network,
        )
        self.addCleanup(self.remove_volumes)
        self.front = self.network(self.alpha, "192.0.2.0/26", "front")

    def shop(self, count=1, **settings):
        db = {"count": count, "flavor": "tiny", "image": "image-a"}
        db |= {"networks": ["front"]} | settings
        return {"name": "shop", "groups": {"db": db}}

    def remove_volumes(self):
        for volume in self.cinder.volumes():
            self.cinder.delete_volume(volume)
            self.cinder.wait_for_delete(volume, interval=0.2)

    def volumes(self):
        return {volume.id for volume in self.cinder.volumes()}

    def new_volume(self, **fields):
        volume = self.cinder.create_volume(size=1, **fields)
        self.cinder.wait_for_status(volume, "available", interval=0.2)
        return volume.id

    def add_volume(self, server, delete_on_termination):
        volume = self.new_volume()
        attachment = {
            "volumeId": volume,
            "delete_on_termination": delete_on_termination,
        }
        self.alpha.compute.post(
            f"/servers/{server.id}/os-volume_attachments",
            json={"volumeAttachment": attachment},
            microversion="2.85",
            raise_exc=True,
        )
        eventually(
            lambda: self.cinder.get_volume(volume).status == "in-use", 60
        )
        return volume

    def add_interface(self, server, **what):
        compute = self.alpha.compute
        return compute.create_server_interface(server, **what).port_id

    def add_security_group(self, server):
        group = self.neutron.create_security_group(name=self.region)
        self.addCleanup(self.neutron.delete_security_group, group)
        self.addCleanup(self.remove_ports)
        self.addCleanup(self.remove_servers)
        self.alpha.compute.add_security_group_to_server(server, group)
        return group.id

    def remove_ports(self):
        for port in self.neutron.ports(project_id=self.project):
            if not port.device_owner.startswith("network:"):
                self.neutron.delete_port(port)

    def add_floating_ip(self, server):
        admin = self.lab.admin.network
        public = admin.create_network(
            name=self.region, is_router_external=True
        )
        self.addCleanup(admin.delete_network, public)
        admin.create_subnet(
            network_id=public.id,
            cidr="203.0.113.0/28",
            ip_version=4,
            is_dhcp_enabled=False,
        )
        router = self.neutron.create_router(
            external_gateway_info={"network_id": public.id}
        )
        self.addCleanup(self.neutron.delete_router, router)
        (subnet,) = self.neutron.get_network(self.front).subnet_ids
        self.neutron.add_interface_to_router(router, subnet)
        self.addCleanup(
            self.neutron.remove_interface_from_router, router, subnet
        )
        (port,) = self.neutron.ports(
            device_id=server.id, network_id=self.front
        )
        address = self.neutron.create_ip(
            floating_network_id=public.id, port_id=port.id
        )
        self.addCleanup(self.neutron.delete_ip, address)
        return address.id

    def has(self, name="db-0"):
        """All that a server has, but for the id of its own port."""
        server = self.servers()[name]
        attachments = self.nova.get(
            f"/servers/{server.id}/os-volume_attachments", microversion="2.85"
        ).json()["volumeAttachments"]
        return {
            "volumes": {
                each["volumeId"]: each["delete_on_termination"]
                for each in attachments
            },
            "ports": {
                "own" if port.network_id == self.front else port.id: (
                    sorted(port.security_group_ids),
                    [ip.id for ip in self.neutron.ips(port_id=port.id)],
                )
                for port in self.neutron.ports(device_id=server.id)
            },
        }
