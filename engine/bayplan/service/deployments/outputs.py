"""A deployment's outputs: its addresses, as Neutron has them now."""

from bayplan.executor.driver_api import Driver
from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.project_resources import NOTHING, Port


def of(driver: Driver, cloud: Cloud, key: DeploymentKey) -> Doc:
    """Raises Unavailable. A detached server has its reserved addresses."""
    members = {s.key: s.member for s in cloud.servers_of(key) if s.member}
    member_resources = cloud.ledger.member_records(key).member_resources
    ports: dict[Member, list[Port]] = {
        member: [] for member in sorted({*members.values(), *member_resources})
    }
    for port in driver.ports(key.project) if ports else ():
        member = members.get(port.server or "") or port.owner
        if member and member in ports:
            ports[member].append(port)
    addresses = {
        member: [str(each) for port in own for each in port.addresses]
        for member, own in ports.items()
    }
    servers = {}
    for member, own in ports.items():
        volume = member_resources.get(member, NOTHING).volume
        servers[str(member)] = {
            "addresses": addresses[member],
            "dns_name": next((p.dns_name for p in own if p.dns_name), None),
            "volume": volume and volume.id,
        }
    manifest = cloud.ledger.deployments.get(key)
    balancers = {
        name: {
            "addresses": [
                address
                for member, own in addresses.items()
                if member.group == name
                for address in own
            ],
            "left_out": [
                str(member)
                for member, own in addresses.items()
                if member.group in group.balancer.members and not own
            ],
        }
        for name, group in (manifest.groups if manifest else {}).items()
        if group.balancer
    }
    return {"servers": servers, "balancers": balancers}
