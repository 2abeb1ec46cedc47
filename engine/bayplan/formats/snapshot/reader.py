"""Reads a snapshot document into a Cloud."""

import dataclasses
from collections import defaultdict
from typing import Any

from bayplan.formats import (
    fields,
    filled,
    hold,
    manifest,
    member_records,
    networking,
    project_resources,
    stack_record,
)
from bayplan.formats import group as group_format
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import claim as claim_format
from bayplan.formats.hardware import host as host_hardware
from bayplan.formats.snapshot import hardware_claims, load, parts, providers
from bayplan.formats.snapshot.parts import MAX_ENTRIES, MAX_HOSTS
from bayplan.model import demands, port_demands
from bayplan.model.builder import CloudBuilder
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    DEFAULT_PROJECT,
    Deployment,
    DeploymentKey,
    Group,
    Member,
)
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, Fleet
from bayplan.model.hardware.host import Hardware, PciAlias
from bayplan.model.image import Image
from bayplan.model.ledger import Ledger, MemberRecords
from bayplan.model.networking import Networking
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.resources import Amounts, added
from bayplan.model.server import GroupPolicy, Server, ServerGroup
from bayplan.model.stack_record import StackPolicy


def _aliases(doc: object) -> tuple[PciAlias, ...] | None:
    return None if doc == host_hardware.UNKNOWN else host_hardware.aliases(doc)


_SNAPSHOT: fields.Readers = {
    "version": fields.version,
    "flavors": fields.table(fields.identifier, parts.flavor, MAX_ENTRIES),
    "hosts": fields.table(fields.identifier, parts.host, MAX_HOSTS),
    "sharing_providers": parts.sharing_providers,
    "unlisted_hosts": fields.words(fields.identifier, MAX_HOSTS),
    "images": parts.images,
    "known_images": parts.images,
    "compute_microversion": parts.microversion,
    **project_resources.READERS,
    "networking": networking.parse,
    "default_project": fields.identifier,
    "quota": parts.quota,
    "quotas": fields.table(fields.text, parts.quota, MAX_ENTRIES),
    "policy": fields.mapping,
    "pci_aliases": _aliases,
    "heat": stack_record.parse_policy,
    # These refer to those above, and are read after them.
    "aggregates": fields.anything,
    "servers": fields.anything,
    "allocations": fields.anything,
    hardware_claims.SECTION: fields.anything,
    "server_groups": fields.anything,
    "deployments": fields.anything,
    "rosters": fields.anything,
    "holds": fields.anything,
    "load": fields.anything,
}
_SERVER_GROUP: fields.Readers = {
    "id": fields.identifier,
    "name": fields.text,
    "project": fields.text,
    "policy": fields.member_of(GroupPolicy),
    "max_per_host": fields.whole(1),
    "members": fields.word_set(limit=MAX_ENTRIES),
}
_OWNER: fields.Readers = {"deployment": fields.text, "project": fields.text}
_FORMER_FLAVOR: fields.Readers = {"name": fields.text, **parts.FLAVOR}


def read(doc: object, source: str = "snapshot") -> Cloud:
    with fields.reading(source):
        if isinstance(doc, dict) and "groups" in doc and "hosts" not in doc:
            raise FieldError(
                "this is a manifest, where a snapshot is expected"
            )
        return _Reader(fields.document(doc, _SNAPSHOT, "hosts")).cloud()


class _Reader:
    """Reads each section once those that it refers to are known."""

    def __init__(self, found: dict[str, Any]) -> None:
        self.found = found
        self.project: str = found.get("default_project", DEFAULT_PROJECT)
        self.host_names = {*found["hosts"], *found.get("unlisted_hosts", ())}
        self.sharing: dict[str, Any] = found.get("sharing_providers", {})
        self.builder = CloudBuilder()
        self.former_flavors: dict[Flavor, Flavor] = {}
        self.usage: dict[str, dict[str, Amounts]] = defaultdict(dict)
        # By Server.key: its `cells` and `pci`.
        self.stated: dict[str, dict[str, Any]] = {}
        # If any host has cells or devices, those that list none have none.
        self.has_hardware = any(
            host.get("hardware") for host in found["hosts"].values()
        )
        self.consumers: set[str] = set()
        self.deployments: dict[DeploymentKey, Deployment] = {}
        self.all_member_records: dict[DeploymentKey, MemberRecords] = {}
        self.ledger = Ledger()
        self.networking: Networking = found.get("networking", Networking())
        self.aggregate_keys: fields.Readers = {
            "name": fields.text,
            "hosts": fields.word_set(self._host, MAX_HOSTS),
            "metadata": parts.metadata,
            "uuid": fields.text,
        }
        self.server_keys: fields.Readers = {
            "name": fields.text,
            "uuid": fields.identifier,
            "host": self._host,
            "flavor": self._flavor,
            "deployment": fields.text,
            "member": fields.text,
            "project": fields.text,
            "state": fields.text,
            "also_on": fields.words(self._host),
            "boot_from_volume": fields.flag,
            "pinned_zone": fields.text,
            "applied": fields.anything,
            "image": self._image,
            "locked": fields.flag,
            "devices": parts.devices,
            **claim_format.READERS,
        }

    def cloud(self) -> Cloud:
        found, builder = self.found, self.builder
        builder.set_policy(self._policy())
        builder.set_microversion(found.get("compute_microversion"))
        for name, settings in found.get("flavors", {}).items():
            builder.put_flavor(Flavor(name, **settings))
        bare = {"hardware": Hardware()} if self.has_hardware else {}
        for name in self.sharing.keys() & self.host_names:
            raise FieldError("is a host's name", "sharing_providers", name)
        hosts = (
            providers.read_host(name, bare | host, self.sharing)
            for name, host in found["hosts"].items()
        )
        aggregates = self._each("aggregates", self._aggregate)
        builder.set_fleet(Fleet(hosts, aggregates))
        self._each("servers", self._server)
        self._allocate()
        self._claim_hardware()
        self._each("server_groups", self._server_group)
        self._each("deployments", self._deployment)
        self._each("rosters", self._member_records)
        self._each("holds", self._hold)
        ledger = dataclasses.replace(
            self.ledger,
            deployments=self.deployments,
            all_member_records=self.all_member_records,
        )
        return dataclasses.replace(
            builder.build(),
            quotas=self._quotas(),
            images=found.get("images"),
            lists_server_groups="server_groups" in found,
            project_resources=dataclasses.replace(
                project_resources.of(found),
                images=filled(found.get("known_images", {})),
            ),
            networking=self.networking,
            ledger=ledger,
            heat=found.get("heat", StackPolicy()),
            default_project=self.project,
            load=self._section(
                "load",
                lambda doc: load.read(doc, self.host_names, builder.servers),
            ),
        )

    def _section(self, key: str, reader: fields.Reader[Any]) -> Any:
        section = {key: self.found.get(key)}
        return fields.record(section, {key: reader}).get(key)

    def _each(self, key: str, reader: fields.Reader[Any]) -> list[Any]:
        return self._section(key, fields.list_of(reader, MAX_ENTRIES)) or []

    def _host(self, value: object) -> str:
        return fields.known(fields.text(value), self.host_names, "host")

    def _policy(self) -> PlacementPolicy:
        policy = self._section("policy", parts.policy) or parts.policy({})
        given = self.found.get("policy", {})
        if self.has_hardware and given.get("filters") is None:
            policy = policy.with_filter(Filter.NUMA, True)
            policy = policy.with_filter(Filter.PCI, True)
        usual = () if self.has_hardware else None
        aliases = self.found.get("pci_aliases", usual)
        return dataclasses.replace(policy, pci_aliases=aliases)

    def _image(self, value: object) -> Image | None:
        """Read a server's image: its details, or the name of a listed one."""
        if isinstance(value, dict):
            named = "name" in value
            return parts.named_image(value)[1] if named else parts.image(value)
        name, found = fields.text(value), self.found
        listed = found.get("known_images", {}) | found.get("images", {})
        if "images" in found:
            name = fields.known(name, listed, "image")
        image: Image | None = listed.get(name)
        return image

    def _provider(self, value: object) -> str:
        name = fields.text(value)
        return name if name in self.sharing else self._host(name)

    def _aggregate(self, doc: object) -> Aggregate:
        return Aggregate(**fields.record(doc, self.aggregate_keys, "name"))

    def _flavor(self, value: object) -> Flavor:
        flavors = self.builder.flavors
        if not isinstance(value, dict):
            return flavors[fields.known(fields.text(value), flavors, "flavor")]
        required = "name", "vcpus", "ram_mb"
        flavor = Flavor(**fields.record(value, _FORMER_FLAVOR, *required))
        return self.former_flavors.setdefault(flavor, flavor)

    def _server(self, doc: object) -> None:
        found = fields.record(doc, self.server_keys, "name", "flavor")
        if member := _member(found):
            found.setdefault("project", self.project)
        if "applied" in found:
            found["applied"] = _applied(found["applied"], member)
        key = found.pop("uuid", str(member or found["name"]))
        if not key:
            raise FieldError("needs a name or a uuid")
        if key in self.builder.servers:
            raise FieldError(
                f"another server is also {fields.shown(key)}; give each a "
                "name or a uuid of its own"
            )
        own = found.keys() & claim_format.READERS
        self.stated[key] = {name: found.pop(name) for name in own}
        server = Server(key, member=member, **found)
        self.builder.put_server(server)
        self.consumers.add(key)
        of_ports = port_demands.guaranteed(self.networking, server)
        for host in server.hosts:
            usual = demands.allocation_of(
                self.builder.policy, server, self.builder.fleet.get(host)
            )
            self.usage[host][key] = (
                added(usual, of_ports) if of_ports else usual
            )

    def _allocate(self) -> None:
        usage = fields.table(fields.identifier, parts.amounts, MAX_ENTRIES)
        by_host = fields.table(self._provider, usage, MAX_HOSTS)
        given = self._section("allocations", by_host) or {}
        for host, consumers in given.items():
            self.usage[host].update(consumers)
            self.consumers.update(consumers)
        for host, consumers in self.usage.items():
            taking = {key: used for key, used in consumers.items() if used}
            self.builder.set_allocations(host, taking)

    def _claim_hardware(self) -> None:
        claims = fields.table(
            fields.identifier, claim_format.parse, MAX_ENTRIES
        )
        by_host = fields.table(self._host, claims, MAX_HOSTS)
        unusual = self._section(hardware_claims.SECTION, by_host) or {}
        has_trees = any(host.providers for host in self.builder.fleet.hosts)
        if (
            self.has_hardware
            or has_trees
            or unusual
            or any(self.stated.values())
        ):
            cloud = dataclasses.replace(
                self.builder.build(), networking=self.networking
            )
            found = hardware_claims.read(cloud, self.stated, unusual)
            for host, consumers in found.items():
                self.builder.set_hardware_claims(host, consumers)

    def _server_group(self, doc: object) -> None:
        found = fields.record(doc, _SERVER_GROUP, "name", "policy")
        defaults = {"id": found["name"], "project": self.project}
        group = ServerGroup(**defaults | found)
        if not group.id:
            raise FieldError("needs a name or an id")
        if group.id in self.builder.server_groups:
            raise FieldError(f"another group is also {fields.shown(group.id)}")
        members = frozenset(
            fields.known(member, self.consumers, "server", "members")
            for member in sorted(group.members)
        )
        group = dataclasses.replace(group, members=members)
        self.builder.put_server_group(group)

    def _deployment(self, doc: object) -> None:
        rest = dict(fields.mapping(doc))
        owner = {"project": rest.pop("project", None)}
        owner = fields.record(owner, {"project": fields.text})
        deployment = manifest.parse(rest, owner.get("project", self.project))
        if deployment.key in self.deployments:
            raise FieldError("its project has another of this name", "name")
        self.deployments[deployment.key] = deployment

    def _member_records(self, doc: object) -> None:
        rest = dict(fields.mapping(doc))
        owner = {key: rest.pop(key, None) for key in _OWNER}
        owner = fields.record(owner, _OWNER, "deployment")
        project = owner.get("project", self.project)
        key = DeploymentKey(project, owner["deployment"])
        if key in self.all_member_records:
            raise FieldError("its deployment has another entry here")
        self.all_member_records[key] = member_records.parse(rest)

    def _hold(self, doc: object) -> None:
        held = hold.parse({"project": self.project} | fields.mapping(doc))
        if held.deployment.key in self.ledger.holds:
            raise FieldError("its deployment has another hold")
        for at, slot in enumerate(held.slots):
            if slot.host not in self.host_names:
                raise FieldError(
                    f"no host {fields.shown(slot.host)}", "slots", at
                )
        self.ledger = self.ledger.with_hold(held)

    def _quotas(self) -> dict[str, Amounts]:
        quotas: dict[str, Amounts] = self.found.get("quotas", {})
        if "quota" in self.found:
            if self.project in quotas:
                raise FieldError(
                    "quotas has the default project's too", "quota"
                )
            quotas[self.project] = self.found["quota"]
        return quotas


def _member(server: dict[str, Any]) -> Member | None:
    """Pop a server's member id from its record."""
    key = "member" if "member" in server else "name"
    place = server.pop("member", server["name"])
    if "deployment" not in server:
        if key == "member":
            raise FieldError("is for a server of a deployment", key)
        return None
    server_id = f"{server.pop('deployment')}/{place}"
    if member := Member.parse(server_id):
        return member
    raise FieldError(
        f"{fields.shown(server_id)} is not DEPLOYMENT/GROUP-INDEX, such as "
        "shop/db-0",
        key,
    )


def _applied(doc: object, member: Member | None) -> Group:
    if member is None:
        raise FieldError("is for a server of a deployment", "applied")
    try:
        return group_format.parse(member.group, doc)
    except FieldError as error:
        raise error.under("applied") from None
