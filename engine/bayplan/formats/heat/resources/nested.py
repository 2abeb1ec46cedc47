"""Resources that are nested stacks."""

import abc
import re
from collections.abc import Mapping
from typing import Any
from urllib import parse

from bayplan.formats import fields
from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import evaluation, pending
from bayplan.formats.heat.language.lazy import Lazy, once
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.language.template import Template
from bayplan.formats.heat.resources import resource
from bayplan.formats.heat.resources.resource import Resource
from bayplan.formats.heat.resources.scope import Scope
from bayplan.model.errors import suggestion

_URL = re.compile(r"https?://", re.I)
_ID_OUTPUT = "OS::stack_id"


class RemoteTemplate(pending.NotYet):
    """The template is at a URL, which is never fetched."""

    def __init__(self, url: str) -> None:
        # Without its login and query, which may be secrets.
        self.url = re.sub(r"(?<=//)[^/]*@|[?#].*", "", url, flags=re.S)


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


class Parent(Resource):
    """A resource with a stack of its own."""

    def _descend(self, key: str, rest: list[Any]) -> object:
        """Resolve an attribute such as resource.server.first_address."""
        _, name, *attribute = key.split(".", 2)
        if (child := self.children.get(name)) is None:
            raise Fault("get_attr names a resource that is not in the stack")
        path = attribute + rest
        return child.attribute(path) if path else child.reference()


class Nested(Parent, abc.ABC):
    @abc.abstractmethod
    def _template(self) -> Template: ...

    @abc.abstractmethod
    def _argument(self, name: str, declared: Declaration) -> object: ...

    @once
    def scope(self) -> Scope:
        return Scope(self.location_below, self._template(), self._argument)

    @property
    def children(self) -> Mapping[str, Resource]:
        return self.scope.resources

    def alias(self) -> object:
        output = self.scope.output(_ID_OUTPUT)
        return output.value() if output else None

    def _identity(self) -> object:
        return self.alias()

    def _load(self, name: str, passed: Lazy) -> Template:
        if name not in self.job.files:
            if is_url(name):
                raise RemoteTemplate(name)
            problem = f"the template {parse.unquote(name)} is missing"
            raise Fault(problem, self.place)
        template = self.job.template(name)
        declared = template.section("parameters")
        for key, value in passed.entries().items():
            if key not in declared:
                advice = suggestion(key, declared)
                problem = f"{name} has no such parameter{advice}"
                if self.job.validating:
                    raise Fault(problem, value.place)
                self.job.warn(f"{value.place}: {problem}")
        return template

    def _output(self, name: str, path: list[Any]) -> object:
        if (output := self.scope.output(name)) is None:
            if name == "show":
                raise pending.NotYet
            raise Fault(
                f"get_attr names an output that {fields.shown(self.name)} "
                "does not have"
            )
        value = output.value()
        try:
            return evaluation.select(value, path, otherwise=None)
        except pending.NotYet:
            return self.job.placeholders.unknown([value, path])


class Provider(Nested):
    """A resource whose type is a template, or is mapped to one."""

    def _template(self) -> Template:
        return self._load(self.type, self.properties)

    def _argument(self, name: str, declared: Declaration) -> object:
        passed = self.properties[name]
        if passed.omitted:
            return None
        return declared.from_property(passed.value())

    def _attribute(self, path: list[Any]) -> object:
        if not path:
            names = self.scope.template.section("outputs")
            return {name: self._output(name, []) for name in names}
        key, *rest = path
        if not pending.is_settled(key):
            raise pending.NotYet
        if key.startswith("resource."):
            return self._descend(key, rest)
        return self._output(key, rest)


class CfnStack(Nested):
    def _template(self) -> Template:
        url = self.properties["TemplateURL"]
        if (name := resource.known_text(url)) is None:
            raise Fault("is required", url.place)
        return self._load(name, self.properties["Parameters"])

    def _argument(self, name: str, declared: Declaration) -> object:
        return self.properties["Parameters"][name].value()

    def _attribute(self, path: list[Any]) -> object:
        key, *rest = path
        return self._output(key.removeprefix("Outputs."), rest)
