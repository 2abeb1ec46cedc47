"""Evaluates template snippets: conditions, and the lookup functions."""

import abc
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from bayplan.formats import fields
from bayplan.formats.heat.faults import BadAttribute, Fault, TooLarge
from bayplan.formats.heat.language import functions, pending
from bayplan.formats.heat.language.lazy import Lazy, Mark, Written
from bayplan.formats.heat.language.template import WALLABY, Template
from bayplan.formats.heat.read_context import ReadContext
from bayplan.model.errors import suggestion

_SHAPE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)
_LOOKUPS = {
    "and": "a list of conditions",
    "get_attr": "a resource's name, an attribute and perhaps a path in it",
    "get_file": "a file's name",
    "get_param": "a parameter's name, and perhaps a path in it",
    "get_resource": "a resource's name",
    "if": "a condition and two values",
    "not": "a condition",
    "or": "a list of conditions",
    "resource_facade": "metadata, deletion_policy or update_policy",
    "Fn::FindInMap": "a mapping's name, and two keys that are in it",
    "Ref": "the name of a parameter or resource",
}
_SYNONYMS = {
    "Fn::And": "and",
    "Fn::GetAtt": "get_attr",
    "Fn::If": "if",
    "Fn::Not": "not",
    "Fn::Or": "or",
    "Fn::ResourceFacade": "resource_facade",
}


def select(value: Any, path: Sequence[Any], otherwise: object) -> Any:
    """Follow keys and indices into a value."""
    for key in path:
        if pending.is_unknown(value) or pending.has_unknown(key):
            raise pending.NotYet
        try:
            value = value[key if isinstance(value, dict) else int(key)]
        except _SHAPE_ERRORS:
            return otherwise
    return value


def _no_such(what: str, written: object, among: Iterable[str]) -> Fault:
    name = written[0] if written and isinstance(written, list) else written
    if not isinstance(name, str):
        return Fault(f"no {what} has the name that is worked out here")
    return Fault(f"no {what} {fields.shown(name)}{suggestion(name, among)}")


class Evaluator(abc.ABC):
    """Evaluates the snippets of one template, for one stack made from it."""

    def __init__(self, job: ReadContext, template: Template) -> None:
        self.job, self.template = job, template
        self._dialect = template.dialect
        self._conditions: dict[str, Lazy] = {}

    @abc.abstractmethod
    def parameter(self, name: str) -> Lazy | None: ...

    @abc.abstractmethod
    def reference(self, resource: str) -> object:
        """Return a resource's id, or Mark.OMITTED if there is no such."""

    @abc.abstractmethod
    def attribute(self, resource: str, path: list[Any]) -> object:
        """Return an attribute, or Mark.OMITTED if there is no resource."""

    @abc.abstractmethod
    def facade(self, key: str) -> object:
        """Return a part of the parent resource, for `resource_facade`."""

    def lazily(self, snippet: object, place: str) -> Lazy:
        return Written(snippet, self, place)

    def is_call(self, snippet: object) -> bool:
        if not isinstance(snippet, dict) or len(snippet) != 1:
            return False
        (name,) = snippet
        return name in self._dialect.functions or name in self._dialect.dropped

    def evaluate(self, snippet: Any, testing: bool = False) -> Any:
        """Evaluate a snippet; `testing` says that it is in a condition."""
        self.job.meter.spend(1)
        if isinstance(snippet, list):
            items = [self.evaluate(each, testing) for each in snippet]
            return [item for item in items if item is not Mark.OMITTED]
        if not isinstance(snippet, dict):
            return snippet
        if len(snippet) == 1:
            ((name, written),) = snippet.items()
            dialect = self._dialect
            if name in (dialect.tests if testing else dialect.functions):
                return self._call(name, written, testing)
            if self.is_call(snippet):
                where = "a condition" if testing else "this template's version"
                raise Fault(f"{name} cannot be used in {where}")
        pairs = [(k, self.evaluate(v, testing)) for k, v in snippet.items()]
        return {k: v for k, v in pairs if v is not Mark.OMITTED}

    def holds(self, condition: object) -> bool | str:
        """Evaluate a condition, or return a placeholder if it is unknown."""
        return self._truth(self.evaluate(condition, testing=True), condition)

    def _truth(self, value: Any, written: object) -> bool | str:
        if value is None:
            return True
        if isinstance(value, bool):
            return value
        if pending.is_unknown(value):
            return str(value)
        defined = self.template.section("conditions")
        if not isinstance(value, str) or value not in defined:
            raise _no_such("condition", written, defined)
        if value not in self._conditions:
            self._conditions[value] = Lazy(
                lambda: self._decide(defined[value]),
                self.template.place_in("conditions", value),
            )
        decided: bool | str = self._conditions[value].value()
        return decided

    def _decide(self, definition: object) -> object:
        found = self.evaluate(definition, testing=True)
        if not isinstance(found, bool) and not pending.is_unknown(found):
            raise Fault("is neither true nor false")
        return found

    def _call(self, name: str, written: Any, testing: bool) -> object:
        meter, usual_name = self.job.meter, _SYNONYMS.get(name, name)
        pure, usage = functions.PURE.get(name) or (None, _LOOKUPS[usual_name])
        args = None if usual_name == "if" else self.evaluate(written, testing)
        try:
            if pure:
                result = self._apply(name, pure, args)
            else:
                result = self._look_up(usual_name, args, written)
        except pending.NotYet:
            return self.job.placeholders.unknown([name, args])
        except _SHAPE_ERRORS:
            if pending.has_unknown(args):
                return self.job.placeholders.unknown([name, args])
            raise Fault(f"{name} takes {usage}") from None
        meter.weigh(result)
        return result

    def _apply(self, name: str, function: Any, args: object) -> object:
        self.job.meter.weigh(args)
        try:
            return function(args, self.job.meter)
        except TooLarge:
            raise
        except Fault as fault:
            raise Fault(f"{name}: {fault.problem}") from None

    def _look_up(self, name: str, args: Any, written: Any) -> object:
        match name:
            case "if":
                return self._choose(*written)
            case "and" | "or":
                return self._combine(args, written, decisive=name == "or")
            case "not":
                (operand,) = [args] if self._dialect.hot_version else args
                found = self._truth(operand, written)
                if not isinstance(found, bool):
                    return self.job.placeholders.unknown([name, found])
                return not found
            case "get_file":
                return self._file(args, written)
            case "resource_facade":
                return self.facade(args)
            case "Fn::FindInMap":
                table, row, column = args
                return self.template.section("mappings")[table][row][column]
        first, *path = args if isinstance(args, list) else [args]
        if not isinstance(first, str) or pending.has_unknown(first):
            raise TypeError
        resources = self.template.section("resources")
        if name == "get_param" or (name == "Ref" and first not in resources):
            return self._parameter(first, path, written)
        if name == "get_attr":
            result = self.attribute(first, path)
        else:
            result = self.reference(first)
        if result is Mark.OMITTED:
            kind = BadAttribute if name == "get_attr" else Fault
            if first in resources:
                raise kind("refers to a resource whose condition is false")
            raise kind(_no_such("resource", written, resources).problem)
        return result

    def _parameter(self, name: str, path: list[Any], written: Any) -> object:
        if (parameter := self.parameter(name)) is None:
            declared = self.template.section("parameters")
            raise _no_such("parameter", written, declared)
        value = parameter.value()
        try:
            return select(value, path, otherwise="")
        except pending.NotYet:
            return self.job.placeholders.unknown([value, path])

    def _choose(
        self, condition: object, then: object, otherwise: object = Mark.OMITTED
    ) -> object:
        if otherwise is Mark.OMITTED and self._dialect.hot_version < WALLABY:
            raise TypeError
        found = self.holds(condition)
        if isinstance(found, bool):
            return self.evaluate(then if found else otherwise)
        either = [self._if_possible(each) for each in (then, otherwise)]
        if either[0] == either[1] is not None:
            return either[0]
        return self.job.placeholders.unknown([found, either])

    def _if_possible(self, snippet: object) -> object:
        """Evaluate a branch that may not be taken, ignoring its errors."""
        try:
            with self.job.supposing():
                value = self.evaluate(snippet)
        except TooLarge:
            raise
        except Fault:
            return None
        return None if value is Mark.OMITTED else value

    def _combine(self, args: Any, written: Any, decisive: bool) -> object:
        if not isinstance(args, list):
            raise TypeError
        undecided = []
        for operand, as_written in zip(args, written, strict=False):
            found = self._truth(operand, as_written)
            if found is decisive:
                return decisive
            if not isinstance(found, bool):
                undecided.append(found)
        if undecided:
            return self.job.placeholders.unknown([decisive, undecided])
        return not decisive

    def _file(self, name: str, written: object) -> object:
        if (text := self.job.files.get(name)) is not None:
            return text
        shown = written if isinstance(written, str) else "a file"
        self.job.warn(f"get_file: {shown} is missing, so it is not read")
        return self.job.placeholders.unknown(posixpath.basename(name))
