"""Heat's resource groups, chains and scaling groups."""

import abc
import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

from bayplan.formats.heat.faults import Fault, at
from bayplan.formats.heat.language import evaluation, functions, lazy, pending
from bayplan.formats.heat.language.lazy import Assembled, Lazy, given
from bayplan.formats.heat.resources import resource
from bayplan.formats.heat.resources.nested import Parent
from bayplan.formats.heat.resources.resource import (
    Definition,
    Resource,
    whole_number,
)
from bayplan.model.stack import ANY, GroupSize, RollingGroup

SCALED_INSTANCE = "OS::Heat::ScaledResource"


class Group(Parent, abc.ABC):
    # The property that its members are made from.
    _DEFINITION = ""
    _BATCH_KEYS = "max_batch_size", "min_in_service"

    @abc.abstractmethod
    def _names(self) -> list[str]: ...

    @abc.abstractmethod
    def _member(self, name: str) -> Definition: ...

    @property
    def children(self) -> Mapping[str, Resource]:
        return self._members

    def rolling(self) -> RollingGroup | None:
        """Return its rolling update policy, or None if it has none."""
        limits = resource.if_valid(self._batch_limits)
        if not isinstance(limits, tuple):
            return None
        definition = resource.if_valid(
            lambda: self.properties[self._DEFINITION].value()
        )
        digest, _ = self.job.placeholders.trace(definition)
        batch, in_service = limits
        return RollingGroup(self.path, batch, in_service, digest)

    def size(self) -> GroupSize | None:
        """Say how to ask for fewer members, if one property decides that."""
        return None

    def _sized_by(self, key: str, least: int = 0) -> GroupSize:
        parameter, scope = None, self.definition.written_in
        if scope.template is self.job.root:
            parameter = self.properties[key].parameter()
        return GroupSize(
            self.path, key, parameter, least, tuple(self.children)
        )

    def _batch_limits(self) -> tuple[int, int] | None:
        if (policy := self._rolling_policy()) is None:
            return None
        batch, in_service = (policy[key] for key in self._BATCH_KEYS)
        return whole_number(batch, 1) or 1, whole_number(in_service, 0)

    def _rolling_policy(self) -> Lazy | None:
        return None

    def _update_policy(self, key: str) -> Lazy | None:
        policy = self.definition.part("update_policy")[key]
        return None if policy.omitted else policy

    @lazy.once
    def _members(self) -> Mapping[str, Resource]:
        with at(self.place):
            return {name: self._build(name) for name in self._names()}

    def _build(self, name: str) -> Resource:
        return self.location.build(
            self.location_below, name, self._member(name)
        )

    def _defined(self, sort: str | None, properties: Lazy) -> Definition:
        if sort is None:
            raise Fault("its members need a type")
        return dataclasses.replace(
            self.definition,
            type=sort,
            properties=properties,
            whole=given({}, self.place),
            condition_unknown=False,
        )

    def _like(self, model: Lazy, properties: Lazy) -> Definition:
        sort = resource.known_text(model["type"])
        return dataclasses.replace(
            self._defined(sort, properties), whole=model
        )

    def _attribute(self, path: list[Any]) -> object:
        if not path or not pending.is_settled(path[0]):
            raise pending.NotYet
        key, *rest = path
        members = self.children
        if key.startswith("resource."):
            return self._descend(key, rest)
        match key:
            case "refs":
                ids = [member.reference() for member in members.values()]
                return evaluation.select(ids, rest, otherwise=None)
            case "refs_map":
                by_name = {n: each.reference() for n, each in members.items()}
                return evaluation.select(by_name, rest, otherwise=None)
            case "attributes":
                return {n: each.attribute(rest) for n, each in members.items()}
            case "removed_rsrc_list" | "show":
                raise pending.NotYet
        return [member.attribute(path) for member in members.values()]


class ResourceGroup(Group):
    _DEFINITION = "resource_def"
    _FIXED: ClassVar = {"index_var": "%index%"}

    def _rolling_policy(self) -> Lazy | None:
        return self._update_policy("rolling_update")

    def creation_batch(self) -> int | None:
        if (policy := self._update_policy("batch_create")) is None:
            return None
        return whole_number(policy["max_batch_size"], 1) or 1

    def _names(self) -> list[str]:
        count = whole_number(self.properties["count"], default=1)
        self.job.meter.add_resources(count)
        numbers = map(str, itertools.count())
        kept = (name for name in numbers if name not in self.skipped)
        return list(itertools.islice(kept, count))

    def size(self) -> GroupSize:
        return self._sized_by("count")

    @lazy.once
    def skipped(self) -> set[str]:
        """The names that it leaves out, and remembers for later updates."""
        earlier = self.job.removed.get(self.path)
        members = self.job.existing_members(self.path)
        listed: set[str] = set()
        policies = self.properties["removal_policies"]
        for policy in resource.items(policies):
            names = given(policy, policies.place)["resource_list"]
            listed.update(map(str, resource.items(names)))
        listed |= self._with_ids(listed)
        if members or earlier is not None:
            # An update ignores a name that the group does not have.
            listed &= {*members, *(earlier or ())}
        if self.properties["removal_policies_mode"].value() != "update":
            listed.update(earlier or ())
        return {name for name in listed if name.isdecimal()}

    def _with_ids(self, listed: set[str]) -> set[str]:
        """Return the members whose ids, or stacks' ARNs, are listed."""
        if not listed:
            return set()
        self.job.meter.spend(len(self.job.ids))
        ids, prefix = {w.rpartition("/")[2] for w in listed}, f"{self.path}/"
        return {
            path.removeprefix(prefix).partition("/")[0]
            for path, own in self.job.ids.items()
            if own in ids and path.startswith(prefix)
        }

    def _member(self, name: str) -> Definition:
        variable = resource.known_text(self.properties["index_var"])

        def numbered(value: object) -> object:
            return functions.replaced(
                value, variable or "%index%", name, self.job.meter
            )

        model = self.properties["resource_def"]
        # A group leaves out a null, so that the member's default applies.
        properties: dict[str, Lazy] = {
            key: lazy.UnlessNull(lazy.Altered(each, numbered))
            for key, each in model["properties"].entries().items()
        }
        self.job.meter.spend(len(properties))
        place = model["properties"].place
        return self._like(model, Assembled(properties, place))


class ResourceChain(Group):
    _FIXED: ClassVar = {"concurrent": False, "resource_properties": None}

    def _names(self) -> list[str]:
        count = len(resource.items(self.properties["resources"]))
        self.job.meter.add_resources(count)
        return [str(index) for index in range(count)]

    def _member(self, name: str) -> Definition:
        types = self.properties["resources"]
        sort = resource.known_text(
            given(types.value()[int(name)], types.place)
        )
        return self._defined(sort, self.properties["resource_properties"])


class ScalingGroup(Group):
    scales = True
    _DEFINITION = "resource"
    _SIZE_KEYS = "min_size", "desired_capacity", "max_size"

    @lazy.once
    def pattern(self) -> Resource:
        """The member that scaling out would add."""
        with at(self.place):
            return self._build(ANY)

    @property
    def updates_members(self) -> bool:
        return self._rolling_policy() is not None

    def _rolling_policy(self) -> Lazy | None:
        return self.properties["rolling_updates"]

    def _size(self, now: int) -> int:
        least, desired, most = (self.properties[k] for k in self._SIZE_KEYS)
        low, high = whole_number(least), whole_number(most)
        if low > high:
            raise Fault(f"is more than {self._SIZE_KEYS[2]}", least.place)
        wanted = whole_number(desired, default=0)
        if desired.value() is not None and not low <= wanted <= high:
            self.reject(Fault("is outside the group's limits", desired.place))
        return wanted or min(max(now, low), high)

    def size(self) -> GroupSize:
        least, desired, _ = self._SIZE_KEYS
        if not whole_number(self.properties[desired], default=0):
            return self._sized_by(least)
        return self._sized_by(desired, whole_number(self.properties[least]))

    def _names(self) -> list[str]:
        existing = self.job.existing_members(self.path)
        size = self.job.sizes.get(self.path)
        if size is None:
            size = self._size(len(existing))
        self.job.meter.add_resources(size)
        # Heat removes the oldest first.
        kept = dict.fromkeys(existing[max(len(existing) - size, 0) :])
        new_names = (f"{ANY}{number}" for number in itertools.count())
        fresh = (name for name in new_names if name not in kept)
        return [*kept, *itertools.islice(fresh, size - len(kept))]

    def _member(self, name: str) -> Definition:
        model = self.properties["resource"]
        return self._like(model, model["properties"])

    def _attribute(self, path: list[Any]) -> object:
        if path in (["refs"], ["refs_map"]):
            # To a rule, this means the members to come as well.
            inputs = [self.family, path]
            return self.job.placeholders.unknown(inputs, self.path, self.path)
        raise pending.NotYet


class AwsScalingGroup(ScalingGroup):
    _SIZE_KEYS = "MinSize", "DesiredCapacity", "MaxSize"
    _DEFINITION = "LaunchConfigurationName"
    _BATCH_KEYS = "MaxBatchSize", "MinInstancesInService"
    _ROLLING_UPDATE = "AutoScalingRollingUpdate"
    _FIXED: ClassVar = dict.fromkeys(
        (
            "AvailabilityZones",
            "HealthCheckGracePeriod",
            "HealthCheckType",
            "InstanceId",
            "LoadBalancerNames",
            "Tags",
            "VPCZoneIdentifier",
        )
    )

    def _rolling_policy(self) -> Lazy | None:
        return self._update_policy(self._ROLLING_UPDATE)

    def _member(self, name: str) -> Definition:
        if self.properties["InstanceId"].value():
            # It copies a server, whose flavor only Nova knows.
            copied: dict[str, Lazy] = {}
            original = self.properties["InstanceId"]
        else:
            copied = dict(self._configuration().properties.entries())
            original = copied.pop("InstanceId", given(None, self.place))
        if "InstanceType" not in copied and original.value():
            flavor = self.job.placeholders.unknown(original.value())
            copied["InstanceType"] = given(flavor, original.place)
        return self._defined(SCALED_INSTANCE, Assembled(copied, self.place))

    def _configuration(self) -> Resource:
        named = self.properties["LaunchConfigurationName"]
        path = self.job.placeholders.target(named.value())
        if (found := self.location.everything.get(path or "")) is None:
            raise Fault("must refer to a launch configuration", named.place)
        if found.type != resource.LAUNCH_CONFIGURATION:
            raise pending.NotYet
        return found


class InstanceGroup(AwsScalingGroup):
    _ROLLING_UPDATE = "RollingUpdate"

    def _size(self, now: int) -> int:
        return whole_number(self.properties["Size"])

    def size(self) -> GroupSize:
        return self._sized_by("Size")


class LoadBalancer(Group):
    """Heat's AWS load balancer, which is HAProxy on a server of its own."""

    _FIXED: ClassVar = dict.fromkeys(
        (
            "AppCookieStickinessPolicy",
            "AvailabilityZones",
            "HealthCheck",
            "LBCookieStickinessPolicy",
            "Listeners",
            "Subnets",
        )
    )
    # By the server's property: the stack's parameter, and its default.
    _SETTINGS = (
        ("InstanceType", "LbFlavor", "m1.small"),
        ("ImageId", "LbImageId", None),
        ("KeyName", "KeyName", None),
    )

    def _names(self) -> list[str]:
        self.job.meter.add_resources(1)
        return ["LB_instance"]

    def _member(self, name: str) -> Definition:
        scope = self.definition.written_in
        properties = {
            key: scope.parameter(parameter) or given(default, self.place)
            for key, parameter, default in self._SETTINGS
        }
        properties["SecurityGroups"] = self.properties["SecurityGroups"]
        assembled = Assembled(properties, self.place)
        return self._defined("AWS::EC2::Instance", assembled)

    def _attribute(self, path: list[Any]) -> object:
        raise pending.NotYet
