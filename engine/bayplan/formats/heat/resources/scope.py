"""One stack made from a template: its parameters, resources and outputs."""

from collections.abc import Callable
from typing import Any

from bayplan.formats import fields
from bayplan.formats.heat.faults import Fault, at, check_keys
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.evaluation import Evaluator
from bayplan.formats.heat.language.lazy import Lazy, Mark, given, once
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.language.template import Template
from bayplan.formats.heat.resources.resource import (
    Definition,
    Location,
    Resource,
)

_STACK_NAMES = "OS::stack_name", "AWS::StackName"
_PSEUDO_PARAMETERS = (
    *_STACK_NAMES,
    "OS::stack_id",
    "OS::project_id",
    "AWS::StackId",
    "AWS::Region",
)
_RESOURCE_KEYS = (
    "type",
    "properties",
    "metadata",
    "depends_on",
    "deletion_policy",
    "update_policy",
    "description",
    "condition",
    "external_id",
)
_FACADE = {
    "Metadata": "metadata",
    "DeletionPolicy": "deletion_policy",
    "UpdatePolicy": "update_policy",
}

# Gives what was passed for a parameter, or None.
Arguments = Callable[[str, Declaration], object]


class Scope(Evaluator):
    def __init__(
        self, location: Location, template: Template, arguments: Arguments
    ) -> None:
        super().__init__(location.job, template)
        self.location, self._arguments = location, arguments
        self._parameters: dict[str, Lazy] = {}
        self._outputs: dict[str, Lazy] = {}

    def parameter(self, name: str) -> Lazy | None:
        if name not in self._parameters:
            place = self.template.place_in("parameters", name)
            if name in self.template.section("parameters"):
                self._parameters[name] = Lazy(lambda: self._bind(name), place)
            elif name in _PSEUDO_PARAMETERS:
                self._parameters[name] = given(self._pseudo(name), place)
        return self._parameters.get(name)

    def _bind(self, name: str) -> object:
        declared = Declaration(self.template, name)
        value = self._arguments(name, declared)
        for fallback in self.job.defaults.get(name), declared.default:
            value = fallback if value is None else value
        if value is None:
            raise Fault("needs a value")
        self.job.meter.weigh(value)
        try:
            return declared.accept(value, self.job.validating)
        except pending.NotYet:
            return self.job.placeholders.unknown([declared.type, value])

    def _pseudo(self, name: str) -> str:
        parent = self.location.parent
        if name in _STACK_NAMES and parent is None and self.job.name:
            return self.job.name
        if name == "AWS::Region":
            # Heat returns this constant in every cloud.
            return "ap-southeast-1"
        return self.job.placeholders.unknown([name, parent and parent.family])

    @once
    def resources(self) -> dict[str, Resource]:
        names = self.template.section("resources")
        self.job.meter.spend(len(names))
        found = {}
        # Sorted, so that the order of keys in a file changes no plan.
        for name in sorted(names):
            with at(self.template.place_in("resources", name)):
                if definition := self._define(name):
                    self.job.meter.add_resources(1)
                    found[name] = self.location.build(
                        self.location, name, definition
                    )
        return found

    def _define(self, name: str) -> Definition | None:
        key = self.template.dialect.key
        written = self.template.entry("resources", name, "type")
        if "/" in name:
            raise Fault("a resource's name cannot contain '/'")
        if len(name) > fields.MAX_NAME or not fields.is_encodable(name):
            raise Fault(
                f"a resource's name must be at most {fields.MAX_NAME} whole "
                "characters"
            )
        if not isinstance(written[key("type")], str):
            raise Fault("its type must be text")
        if self.template.dialect.hot_version:
            check_keys(written, _RESOURCE_KEYS)
        holds = True
        if self.template.dialect.tests:
            if not (found := self.holds(written.get(key("condition")))):
                return None
            holds = found is True
        whole = self.lazily(written, self.template.place_in("resources", name))
        return Definition(
            written[key("type")],
            whole[key("properties")],
            whole,
            self,
            condition_unknown=not holds,
        )

    def reference(self, resource: str) -> object:
        found = self.resources.get(resource)
        return found.reference() if found else Mark.OMITTED

    def attribute(self, resource: str, path: list[Any]) -> object:
        found = self.resources.get(resource)
        return found.attribute(path) if found else Mark.OMITTED

    def facade(self, key: str) -> object:
        if (parent := self.location.parent) is None:
            raise Fault("resource_facade is for nested templates only")
        if (word := _FACADE.get(key, key)) not in _FACADE.values():
            raise ValueError
        value = parent.definition.part(word).value()
        return value or ("Delete" if word == "deletion_policy" else {})

    def output(self, name: str) -> Lazy | None:
        if name not in self.template.section("outputs"):
            return None
        if name not in self._outputs:
            place = self.template.place_in("outputs", name)
            self._outputs[name] = Lazy(lambda: self._output(name), place)
        return self._outputs[name]

    def _output(self, name: str) -> object:
        key = self.template.dialect.key
        written = self.template.entry("outputs", name, "value")
        holds = self.holds(written.get(key("condition")))
        if isinstance(holds, bool):
            return self.evaluate(written[key("value")]) if holds else None
        return self.job.placeholders.unknown([holds, name])
