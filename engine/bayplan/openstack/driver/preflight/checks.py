"""Finds what would make a plan fail, before any step runs."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from bayplan.executor.driver_api import StepFailed
from bayplan.executor.haproxy import guest
from bayplan.model.delegation import no_role
from bayplan.model.deployment import IMAGE_KEY, MEMBER_KEY, Group, Probe
from bayplan.model.ledger import Kept
from bayplan.model.privilege import Privilege
from bayplan.model.step import Action, Step
from bayplan.openstack.api import Json, Refused, SignInFailed, segment
from bayplan.openstack.driver.clients import ProjectClients, forbidden
from bayplan.openstack.driver.images import image_lookup, tenant_images, trusts
from bayplan.openstack.driver.preflight import quotas
from bayplan.openstack.driver.preflight.flavors import Flavors
from bayplan.openstack.driver.reading import details

_MOST_TAGS = 50
_BUILDS = (Action.CREATE, Action.REBUILD)

# Raises StepFailed.
_Check = Callable[[Group], object]


@dataclass(frozen=True)
class Preflight:
    clients: ProjectClients
    user: str | None
    force: bool
    withheld: frozenset[Privilege]
    # Whether the engine may send health probes.
    probes: bool
    # Caches, by Group.image and by group.
    _images: dict[str | None, Json] = field(default_factory=dict)
    _editable: dict[str | None, bool] = field(default_factory=dict)
    _volumes: dict[Group, list[quotas.SizedVolume]] = field(
        default_factory=dict
    )

    def problems(self, steps: Sequence[Step]) -> list[str]:
        clients = self.clients
        try:
            found = list(self._locked(steps))
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            return [no_role(clients.project)]
        for check, spec in dict.fromkeys(
            (check, step.spec)
            for step in steps
            if step.spec
            for check in self._checks(step, step.spec)
        ):
            try:
                check(spec)
            except StepFailed as error:
                found.append(f"groups.{spec.name}: {error}")
        found = found or list(self._rebuilds(steps))
        found += self._root_volumes(steps)
        found += self._over_limits(steps)
        if found:
            # Quotas cannot be checked until every name resolves.
            return found
        try:
            limits = quotas.Quotas(clients, steps, self._boot_volumes)
            return list(limits.shortages())
        except StepFailed as error:
            return [str(error)]

    def _checks(self, step: Step, spec: Group) -> Iterator[_Check]:
        if step.action is Action.CREATE:
            kept = step.kept or Kept(spec)
            if not kept.root_volume:
                yield self._boot
            if not kept.ports:
                yield from (self._networks, self._new_ports)
            yield from (self._flavor, self._key, self._security_groups)
        elif step.action is Action.REBUILD:
            yield from (self._rebuild, self._flavor)
        elif step.action is Action.RESIZE:
            yield from (self._resize, self._flavor)
        elif step.action is Action.UPDATE:
            if step.was and step.was.networks != spec.networks:
                yield self._networks
            yield self._security_groups
        elif step.action is Action.RESERVE_ADDRESS:
            yield self._networks
        elif step.action is Action.PROVIDE_VOLUME:
            yield self._disk
        elif step.action is Action.CHECK:
            yield self._probe

    def _locked(self, steps: Sequence[Step]) -> Iterator[str]:
        """Report locked servers. Nova would let an admin change them."""
        rows = self.clients.nova.listing("/servers", "servers", locked=True)
        locked = {row["id"] for row in rows}
        admin_lock_holds = Privilege.OVERRIDE_LOCKS in self.withheld
        for key, name in {s.key: s.server for s in steps if s.key}.items():
            if key not in locked:
                continue
            if admin_lock_holds and self.clients.locked_by_admin(key):
                yield f"{name} was locked by an admin, who must unlock it"
            elif not self.force:
                yield f"{name} is locked; unlock it, or force the change"
        for step in steps:
            forced = self.force and step.key in locked
            if forced and self._rebuilds_as_member(step):
                yield (
                    f"{step.server} is locked, and even force does not "
                    "rebuild it from a tenant's image; unlock it"
                )

    def _over_limits(self, steps: Sequence[Step]) -> Iterator[str]:
        """Report excess metadata or tags, counting those added by hand."""
        growing = [step for step in steps if _adds_labels(step)]
        if not growing:
            return
        nova = self.clients.nova
        with nova.parsing():
            path = f"/os-quota-sets/{segment(self.clients.project)}"
            limit = int(nova.get(path)["quota_set"]["metadata_items"])
        keys = {step.key for step in growing if step.key}
        servers = details.read(self.clients, keys) if keys else {}
        for step in growing:
            assert step.spec
            metadata, tags = _labels(step.spec)
            if step.action is Action.REBUILD or self._rebuilds_as_member(step):
                metadata.add(IMAGE_KEY)
            if server := servers.get(step.key or ""):
                old_keys, old_tags = _labels(step.was or step.spec)
                metadata |= server.metadata.keys() - old_keys
                tags |= set(server.tags) - old_tags
            who = step.server if server else f"groups.{step.spec.name}: each"
            if 0 <= limit < len(metadata):
                yield (
                    f"{who} would have {len(metadata):,} metadata items, with "
                    f"Bayplan's own, and the project's quota allows {limit:,}"
                )
            if len(tags) > _MOST_TAGS:
                yield (
                    f"{who} would have {len(tags):,} tags, and Nova allows "
                    f"{_MOST_TAGS}"
                )

    def _find(self, spec: Group) -> Json:
        if spec.image not in self._images:
            found = image_lookup.find(self.clients, spec.image, self.withheld)
            self._images[spec.image] = found
        return self._images[spec.image]

    def _boot(self, spec: Group) -> None:
        image = self._find(spec)
        self._fits(spec, image)
        tenant_images.check_boot(self.clients, image, spec)
        self._boot_volumes(spec)

    def _boot_volumes(self, spec: Group) -> Sequence[quotas.SizedVolume]:
        if spec not in self._volumes:
            disk = max((f.disk_gb for f in self._flavors.of(spec)), default=0)
            with self.clients.cinder.parsing():
                image = self._find(spec)
                made = quotas.volumes_of_boot(self.clients, image, spec, disk)
                self._volumes[spec] = list(made)
        return self._volumes[spec]

    def _rebuild(self, spec: Group) -> None:
        image = self._find(spec)
        if image_lookup.has_root_disk(image):
            raise StepFailed(
                f"{spec.image} is a snapshot of a volume-backed server, from "
                "which Nova rebuilds nothing; set boot_from_volume: true"
            )
        self._fits(spec, image)
        if tenant_images.is_editable(self.clients, image):
            trusts.require_role(self.clients)

    def _fits(self, spec: Group, image: Json) -> None:
        local = not (
            spec.boot_from_volume or image_lookup.has_root_disk(image)
        )
        if local and image.get("cinder_encryption_key_id"):
            raise StepFailed(
                f"{spec.image} was made of an encrypted volume, and needs "
                "boot_from_volume"
            )
        self._flavors.check_build(spec, image, local)

    def _resize(self, spec: Group) -> None:
        # The image may have been deleted since the boot.
        if image := self._find_if_there(spec):
            self._flavors.check_build(spec, image, local=False)

    def _find_if_there(self, spec: Group) -> Json | None:
        try:
            return self._find(spec)
        except StepFailed:
            return None

    def _rebuilds(self, steps: Sequence[Step]) -> Iterator[str]:
        """A tenant's image reaches even a new server by a rebuild."""
        for was, spec in dict.fromkeys(
            (step.was, step.spec)
            for step in steps
            if step.spec and not (step.kept and step.kept.root_volume)
            if step.action is Action.REBUILD or self._rebuilds_as_member(step)
        ):
            old, new = self._find_if_there(was or spec), self._find(spec)
            try:
                if not image_lookup.has_root_disk(new):
                    self._flavors.check_rebuild(spec, old, new)
            except StepFailed as error:
                remedy = "update.replace" if was else "boot_from_volume"
                yield (
                    f"groups.{spec.name}: {spec.image} would be applied by a "
                    f"rebuild, but {error}; set {remedy}: true"
                )

    def _rebuilds_as_member(self, step: Step) -> bool:
        spec = step.spec
        if step.action not in _BUILDS or not spec or spec.boot_from_volume:
            return False
        if spec.image not in self._editable:
            try:
                image = self._find(spec)
                found = tenant_images.is_editable(self.clients, image)
            except StepFailed:
                found = False
            self._editable[spec.image] = found
        return self._editable[spec.image]

    def _root_volumes(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            kept = step.kept if step.action is Action.CREATE else None
            try:
                if kept and (volume := kept.root_volume):
                    tenant_images.root_properties(self.clients, volume)
            except StepFailed as error:
                yield f"{step.server}: {error}"

    def _flavor(self, spec: Group) -> None:
        if Privilege.USE_ZERO_DISK_FLAVORS in self.withheld:
            self._flavors.check_as_tenant(spec)

    @functools.cached_property
    def _flavors(self) -> Flavors:
        return Flavors(self.clients)

    def _networks(self, spec: Group) -> None:
        wanted = self.clients.networks(spec)
        privilege = Privilege.USE_EXTERNAL_NETWORKS
        for row in self._usable_networks:
            if row["id"] not in wanted:
                continue
            name = row["name"] or row["id"]
            external = row.get("router:external")
            if privilege in self.withheld and external and not row["shared"]:
                raise forbidden(f"{name} is an external network", privilege)
            if row.get("subnets") == []:
                raise StepFailed(f"the network {name} has no subnet")

    def _new_ports(self, spec: Group) -> None:
        """Check Nova's extra requirements for the ports that it creates."""
        dynamic = self.clients.dynamic_networks(spec)
        if not (spec.networks or dynamic or self._can_allocate_network()):
            raise StepFailed(
                "the project has no network, and Neutron cannot allocate one"
            )
        for row in self._usable_networks if spec.security_groups else ():
            secured = row.get("port_security_enabled", True)
            if row["id"] in dynamic and not secured:
                raise StepFailed(
                    f"the network {row['name'] or row['id']} has no port "
                    "security, so Nova takes no security_groups with it"
                )

    def _can_allocate_network(self) -> bool:
        path = f"/auto-allocated-topology/{segment(self.clients.project)}"
        try:
            self.clients.neutron.get(path, fields="dry-run")
        except Refused as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            return False
        return True

    @functools.cached_property
    def _usable_networks(self) -> list[Json]:
        return self.clients.usable_networks()

    def _security_groups(self, spec: Group) -> None:
        self.clients.security_groups(spec.security_groups)

    def _key(self, spec: Group) -> None:
        if not spec.key_name:
            return
        if self.user is None and Privilege.USE_ENGINE_KEYS in self.withheld:
            problem = "key_name needs a user_id in the context"
            raise forbidden(problem, Privilege.USE_ENGINE_KEYS)
        self.clients.public_key(spec.key_name, self.user)

    def _disk(self, spec: Group) -> None:
        if spec.disk and spec.disk.type:
            self.clients.volume_type(spec.disk.type)

    def _probe(self, spec: Group) -> None:
        if spec.health.probe is not Probe.STATE and not self.probes:
            raise StepFailed(
                "this engine sends no probes; its operator can allow them in "
                "[executor] probe_networks"
            )


def _labels(spec: Group) -> tuple[set[str], set[str]]:
    """Return the metadata keys and the tags that a group gives a server."""
    keys = {MEMBER_KEY, *dict(spec.metadata)}
    if spec.balancer:
        # The HAProxy configuration needs at least these keys.
        keys.update(guest.metadata(""))
    return keys, set(spec.tags)


def _adds_labels(step: Step) -> bool:
    if step.spec is None:
        return False
    if step.action in (*_BUILDS, Action.ADOPT):
        return True
    if step.action is not Action.UPDATE or step.was is None:
        return False
    both = zip(_labels(step.spec), _labels(step.was), strict=True)
    return any(new - old for new, old in both)
