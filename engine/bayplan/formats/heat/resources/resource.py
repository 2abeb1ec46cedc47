"""A resource, and what others can learn of it before it exists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from bayplan.formats import fields
from bayplan.formats.heat.faults import Fault, TooLarge, at
from bayplan.formats.heat.language import evaluation, parameters, pending
from bayplan.formats.heat.language.lazy import Lazy, once
from bayplan.formats.heat.limits import MAX_NESTED_STACKS
from bayplan.formats.heat.read_context import ReadContext
from bayplan.formats.heat.registry import Registry, is_template
from bayplan.formats.heat.resources import catalog
from bayplan.model.errors import suggestion
from bayplan.model.stack import ANY

NOTHING = "OS::Heat::None"
NOVA_SERVER = "OS::Nova::Server"
LAUNCH_CONFIGURATION = "AWS::AutoScaling::LaunchConfiguration"
_DIGEST_DIGITS = 12
_T = TypeVar("_T")

# Replacing a resource changes its id, and so each property that has the id.
_REPLACED_BY_ANY_CHANGE = {
    LAUNCH_CONFIGURATION,
    "OS::Heat::CloudConfig",
    "OS::Heat::MultipartMime",
    "OS::Heat::RandomString",
    "OS::Heat::SoftwareComponent",
    "OS::Heat::SoftwareConfig",
    "OS::Heat::StructuredConfig",
}
_REPLACED_BY = {
    "OS::Cinder::Volume": (
        "availability_zone",
        "image",
        "imageRef",
        "multiattach",
        "scheduler_hints",
        "snapshot_id",
        "source_volid",
    ),
    "OS::Neutron::FloatingIP": (
        "floating_ip_address",
        "floating_network",
        "floating_network_id",
        "floating_subnet",
    ),
    "OS::Neutron::Port": ("mac_address", "network", "network_id"),
    "OS::Neutron::Subnet": ("cidr", "ip_version", "network", "network_id"),
    "OS::Nova::Flavor": ("disk", "ephemeral", "name", "ram", "swap", "vcpus"),
}


@dataclass(frozen=True)
class Location:
    """Where in the tree of stacks a resource lies."""

    job: ReadContext
    # Makes a resource of the right class, from a name and a definition.
    build: Callable[["Location", str, "Definition"], "Resource"]
    # All the resources that have been made so far, by path.
    everything: dict[str, "Resource"]
    registry: Registry
    parent: "Resource | None" = None
    depth: int = 0


@dataclass(frozen=True)
class Definition:
    type: str
    properties: Lazy
    # The whole definition, with the keys of its own dialect.
    whole: Lazy
    # The template that it is written in.
    written_in: evaluation.Evaluator
    # Set if it cannot be known whether its condition holds.
    condition_unknown: bool = False

    def part(self, word: str) -> Lazy:
        return self.whole[self.written_in.template.dialect.key(word)]


class Resource:
    # Whether its children have random names, and come and go.
    scales = False
    # The properties whose change replaces it and its children, with defaults.
    _FIXED: ClassVar[Mapping[str, object]] = {}

    def __init__(
        self, location: Location, name: str, definition: Definition
    ) -> None:
        self.location, self.name, self.definition = location, name, definition
        self.job, self.properties = location.job, definition.properties
        self.place = definition.whole.place
        self.type, self._entry = location.registry.follow(
            definition.type, name
        )
        self.path: str = name
        self.family: str = name
        if parent := location.parent:
            self.path = f"{parent.path}/{name}"
            self.family = f"{parent.family}/{ANY if parent.scales else name}"
        self._id = Lazy(self._make_id, self.place)
        self._replace_digest = Lazy(self._make_replace_digest, self.place)
        location.everything[self.path] = self

    @property
    def children(self) -> Mapping[str, "Resource"]:
        """Raises NotYet if they cannot be known."""
        return {}

    @once
    def location_below(self) -> Location:
        location = self.location
        if location.depth == MAX_NESTED_STACKS:
            raise TooLarge(
                "stacks are nested deeper than the limit of "
                f"{MAX_NESTED_STACKS}",
                self.place,
            )
        registry = location.registry.below(self.name, self._entry)
        return replace(
            location, registry=registry, parent=self, depth=location.depth + 1
        )

    @once
    def lineage(self) -> tuple[str, ...]:
        """The digests of its ancestors, for StackServer.lineage."""
        if (parent := self.location.parent) is None:
            return ()
        return *parent.lineage, parent._replace_digest.value()

    @once
    def retained_by(self) -> tuple[str, ...]:
        parent = self.location.parent
        above = parent.retained_by if parent else ()
        policy = if_valid(self.definition.part("deletion_policy").value)
        return (*above, self.path) if policy in ("Retain", "retain") else above

    @property
    def is_external(self) -> bool:
        """Whether Heat only adopts it, and so builds nothing."""
        return not self.definition.whole["external_id"].omitted

    @property
    def in_pattern(self) -> bool:
        """Whether it only stands for what scaling out would add."""
        return ANY in self.path.split("/")

    def reject(self, fault: Fault) -> None:
        """Keep a mistake for which Heat fails the stack if it makes this."""
        self.job.note(fault, certain=not self.in_pattern)

    def referent(self, value: object) -> "Resource | None":
        """Return the resource that an id is of, through OS::stack_id too."""
        found = None
        while path := self.job.placeholders.target(value):
            found = self.location.everything[path]
            value = found.alias()
        return found

    def alias(self) -> object:
        """Return the id that its template gives as its own, if it does."""
        return None

    def reference(self) -> object:
        return self._id.value()

    def attribute(self, path: list[Any]) -> object:
        if self.job.validating and path and pending.is_settled(path[0]):
            names = catalog.of_type(self.type).get("attributes")
            if names and path[0] not in names:
                problem = (
                    f"get_attr names an attribute that no {self.type} has"
                )
                advice = suggestion(str(path[0]), names)
                self.reject(Fault(problem + advice, self.place))
        try:
            return self._attribute(path)
        except pending.NotYet:
            inputs = [self.reference(), path]
            return self.job.placeholders.unknown(
                inputs, self.path, attribute=path[0] if path else None
            )

    def _make_id(self) -> object:
        if self.type == "OS::Nova::KeyPair":
            return self.properties["name"].value()
        identity = if_valid(lambda: [self.lineage, self._identity()])
        return self.job.placeholders.id_of(self.path, [self.family, identity])

    def _make_replace_digest(self) -> str:
        # To Heat, all templates are of one class.
        sort = None if is_template(self.type) else self.type
        fixed = if_valid(
            lambda: [
                self.properties[key].value() or default
                for key, default in self._FIXED.items()
            ]
        )
        digest, _ = self.job.placeholders.trace([sort, fixed])
        return digest[:_DIGEST_DIGITS]

    def _identity(self) -> object:
        """Return whatever gives the resource a new id when it changes."""
        if self.type in _REPLACED_BY_ANY_CHANGE:
            return self.properties.value()
        keys = _REPLACED_BY.get(self.type, ())
        return [self.properties[key].value() for key in keys]

    def _attribute(self, path: list[Any]) -> object:
        if self.type == NOTHING:
            return None
        if (self.type, path) == (NOVA_SERVER, ["name"]) and (
            name := if_valid(lambda: text(self.properties["name"]))
        ):
            return name
        if self.type != "OS::Heat::Value" or path[:1] != ["value"]:
            raise pending.NotYet
        value = self.properties["value"].value()
        if (sort := self.properties["type"].value()) and value is not None:
            with at(self.place):
                value = parameters.convert(value, sort)
        return evaluation.select(value, path[1:], otherwise=None)


def if_valid(read: Callable[[], _T]) -> _T | None:
    """Read a value, or None on a fault that is for Heat to report."""
    try:
        return read()
    except TooLarge:
        raise
    except (Fault, pending.NotYet):
        return None


def whole_number(of: Lazy, default: int | None = None) -> int:
    value = of.value()
    if value is None:
        if default is None:
            raise Fault("is required", of.place)
        return default
    if not pending.is_settled(value):
        raise pending.NotYet
    try:
        if (number := int(value)) >= 0:
            return number
    except (OverflowError, TypeError, ValueError):
        pass
    raise Fault("expected a whole number, 0 or more", of.place)


def text(of: Lazy) -> str | None:
    """Read text, which may hold placeholders. Empty text gives None."""
    value = of.value()
    if not isinstance(value, str | int | None):
        raise Fault("expected text", of.place)
    return None if value in (None, "") else str(value)


def known_text(of: Lazy) -> str | None:
    if not pending.is_settled(value := text(of)):
        raise pending.NotYet
    return value


def known_name(of: Lazy) -> str | None:
    """Read the name of something in the cloud."""
    if (name := known_text(of)) is not None:
        try:
            fields.name(name)
        except fields.FieldError:
            wanted = f"one line of at most {fields.MAX_NAME} characters"
            raise Fault(f"expected a name: {wanted}", of.place) from None
    return name


def items(of: Lazy) -> list[Any]:
    value = of.value()
    if pending.is_unknown(value):
        raise pending.NotYet
    if not isinstance(value, list | None):
        raise Fault("expected a list", of.place)
    return value or []
