"""What would make a plan fail, found before any of it is done."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from bayplan.executor.task import StepFailed
from bayplan.model.deployment import Group, Probe
from bayplan.model.ledger import Kept
from bayplan.model.privilege import Privilege
from bayplan.model.step import Action, Step
from bayplan.openstack.acting import images
from bayplan.openstack.acting.site import Site, forbidden
from bayplan.openstack.api import Json, SignInFailed, segment

# Raises StepFailed.
_Check = Callable[[Group], object]


@dataclass(frozen=True)
class Inspection:
    site: Site
    user: str | None
    force: bool
    withheld: frozenset[Privilege]
    # Whether the engine may send any.
    probes: bool

    def obstacles(self, steps: Sequence[Step]) -> list[str]:
        site = self.site
        try:
            found = list(self._locked(steps))
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            return [
                f"Bayplan's user has no role in project {site.project}: "
                "an admin must give it the role admin there"
            ]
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
        found += _port_quota(site, steps)
        found += _storage_quota(site, steps)
        return found

    def _checks(self, step: Step, spec: Group) -> Iterator[_Check]:
        if step.action is Action.CREATE:
            kept = step.kept or Kept(spec)
            if not kept.root_volume:
                yield self._image
            if not kept.ports:
                yield self._networks
            yield from (self._flavor, self._key, self._security_groups)
        elif step.action is Action.REBUILD:
            yield from (self._image, self._flavor)
        elif step.action is Action.RESIZE:
            yield self._flavor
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
        """A lock does not bind an admin, but it is the project's wish."""
        rows = self.site.nova.listing("/servers", "servers", locked=True)
        locked = {row["id"] for row in rows}
        bound = Privilege.OVERRIDE_LOCKS in self.withheld
        for key, name in {s.key: s.server for s in steps if s.key}.items():
            if key not in locked:
                continue
            if bound and self.site.locked_by_admin(key):
                yield f"{name} was locked by an admin, who must unlock it"
            elif not self.force:
                yield f"{name} is locked; unlock it, or force the change"

    def _image(self, spec: Group) -> None:
        image = images.find(self.site, spec.image, self.withheld)
        least_ram, least_disk = image["min_ram"], image["min_disk"]
        if spec.volume_gb and spec.volume_gb < least_disk:
            raise StepFailed(f"{spec.image} needs a disk of {least_disk} GB")
        for flavor in self._flavors(spec) if least_ram or least_disk else ():
            disk = spec.volume_gb or flavor["disk"] or least_disk
            if flavor["ram"] < least_ram or disk < least_disk:
                raise StepFailed(
                    f"{spec.image} needs {least_ram} MB of memory and a disk "
                    f"of {least_disk} GB, and {spec.flavor} has less"
                )

    def _flavor(self, spec: Group) -> None:
        if (
            Privilege.USE_ZERO_DISK_FLAVORS in self.withheld
            and not spec.boot_from_volume
            and any(not flavor["disk"] for flavor in self._flavors(spec))
        ):
            raise forbidden(
                f"{spec.flavor} has no root disk, and needs boot_from_volume",
                Privilege.USE_ZERO_DISK_FLAVORS,
            )

    def _flavors(self, spec: Group) -> list[Json]:
        return [
            r for r in self._all_flavors if spec.flavor in (r["name"], r["id"])
        ]

    @functools.cached_property
    def _all_flavors(self) -> list[Json]:
        nova = self.site.nova
        return list(
            nova.listing("/flavors/detail", "flavors", is_public="None")
        )

    def _networks(self, spec: Group) -> None:
        wanted = self.site.networks(spec)
        if Privilege.USE_EXTERNAL_NETWORKS not in self.withheld:
            return
        for row in self.site.usable_networks():
            closed = row.get("router:external") and not row["shared"]
            if closed and row["id"] in wanted:
                raise forbidden(
                    f"{row['name'] or row['id']} is an external network",
                    Privilege.USE_EXTERNAL_NETWORKS,
                )

    def _security_groups(self, spec: Group) -> None:
        self.site.security_groups(spec.security_groups)

    def _key(self, spec: Group) -> None:
        if not spec.key_name:
            return
        if self.user is None and Privilege.USE_ENGINE_KEYS in self.withheld:
            raise forbidden(
                "key_name needs a user_id in the context",
                Privilege.USE_ENGINE_KEYS,
            )
        self.site.public_key(spec.key_name, self.user)

    def _disk(self, spec: Group) -> None:
        name = spec.disk.type if spec.disk else None
        if name and not self.site.has_volume_type(name):
            raise StepFailed(f"no volume type is called {name!r}")

    def _probe(self, spec: Group) -> None:
        if spec.health.probe is not Probe.STATE and not self.probes:
            raise StepFailed(
                "this engine sends no probes; its operator can allow them in "
                "[executor] probe_networks"
            )


def _port_quota(site: Site, steps: Sequence[Step]) -> Iterator[str]:
    """Dynamic ports come and go with servers, so only reserved ones count."""
    needed = sum(
        port.server is None
        for step in steps
        if step.action is Action.RESERVE_ADDRESS
        for port in step.belongings.ports
    )
    path = f"/quotas/{segment(site.project)}/details"
    if needed and (found := site.neutron.find(path)):
        yield from _over("ports", needed, found["quota"]["port"], "used")


def _storage_quota(site: Site, steps: Sequence[Step]) -> Iterator[str]:
    new = [
        volume.size_gb
        for step in steps
        if step.action is Action.PROVIDE_VOLUME
        and (volume := step.belongings.volume)
        and not volume.id
    ]
    if new:
        path = f"/os-quota-sets/{segment(site.project)}"
        quota = site.cinder.get(path, usage=True)["quota_set"]
        yield from _over("volumes", len(new), quota["volumes"], "in_use")
        yield from _over(
            "GB of volumes", sum(new), quota["gigabytes"], "in_use"
        )


def _over(what: str, needed: int, quota: Json, used: str) -> Iterator[str]:
    left = max(0, quota["limit"] - quota[used] - quota["reserved"])
    if quota["limit"] >= 0 and needed > left:
        yield (
            f"the plan needs {needed:,} more {what}, and the project's quota "
            f"has {left:,} left"
        )
