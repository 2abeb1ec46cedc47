"""The context that is shared while one stack's templates are read."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.heat import limits
from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import parsing
from bayplan.formats.heat.language.pending import Placeholders
from bayplan.formats.heat.language.template import Template


def _names(value: object) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in fields.mapping(value)):
        raise fields.FieldError("a key must be text")
    return fields.mapping(value)


def _document(value: object) -> object:
    return value if isinstance(value, str) else _names(value)


ENVIRONMENT: fields.Readers = {
    "parameters": _names,
    "parameter_defaults": _names,
    "resource_registry": _names,
    "parameter_merge_strategies": _names,
    "encrypted_param_names": fields.anything,
    "event_sinks": fields.anything,
}
_BUNDLE: fields.Readers = {
    "template": _document,
    "files": _names,
    "environment": _document,
    "parameters": _names,
    "name": fields.name,
    "sizes": fields.table(fields.text, fields.whole()),
    "removed": fields.table(fields.text, fields.word_set()),
    "ids": fields.table(fields.text, fields.text),
    "validate": fields.flag,
}


class ReadContext:
    def __init__(self, bundle: object, existing: Collection[str]) -> None:
        limits.Meter().weigh(bundle)
        with fields.reading("stack"):
            found = fields.record(bundle, _BUNDLE, "template")
        # Whether to look for mistakes, as Heat has not seen the stack yet.
        self.validating: bool = found.get("validate", False)
        with fields.reading("environment"):
            environment = fields.record(
                self._parsed(found.get("environment", {}), "environment"),
                ENVIRONMENT,
            )
        self.root = Template(self._parsed(found["template"], "template"))
        self.name: str | None = found.get("name")
        self.files: Mapping[str, Any] = found.get("files", {})
        self.arguments: Doc = found.get("parameters", {})
        self.settings: Doc = environment.get("parameters", {})
        self.defaults: Doc = environment.get("parameter_defaults", {})
        self.registry: Doc = environment.get("resource_registry", {})
        self.sizes: Mapping[str, int] = found.get("sizes", {})
        self.removed: Mapping[str, frozenset[str]] = found.get("removed", {})
        # The ids of the resources that exist, by path.
        self.ids: Mapping[str, str] = found.get("ids", {})
        self.meter = limits.Meter()
        self.placeholders = Placeholders(self.meter)
        # Dictionaries, to keep each sentence once and in order.
        self.unknowns: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        # With whether Heat is certain to fail the stack for each.
        self.mistakes: dict[str, bool] = {}
        self._supposing = False
        self._templates: dict[str, Template] = {}
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        for path in existing:
            names = path.split("/")
            for depth, name in enumerate(names):
                self._children["/".join(names[:depth])][name] = None

    def _parsed(self, document: str | Doc, name: str) -> Doc:
        if isinstance(document, str):
            return parsing.parse(document, name, self.validating)
        return document

    def existing_members(self, group: str) -> list[str]:
        return list(self._children.get(group, ()))

    def template(self, name: str) -> Template:
        if name not in self._templates:
            if not isinstance(self.files[name], str | dict):
                raise Fault("expected the text of a template", name)
            doc = self._parsed(self.files[name], name)
            self.meter.weigh(doc)
            self._templates[name] = Template(doc, name)
        return self._templates[name]

    def warn(self, sentence: str) -> None:
        self.warnings[sentence] = None

    def note(self, fault: Fault, certain: bool) -> None:
        """Keep a mistake that leaves the stack's servers readable."""
        certain &= self.validating and not self._supposing
        sentence = str(fault)
        self.mistakes[sentence] = certain or self.mistakes.get(sentence, False)

    @contextlib.contextmanager
    def supposing(self) -> Iterator[None]:
        """Read something that Heat may never come to."""
        before, self._supposing = self._supposing, True
        try:
            yield
        finally:
            self._supposing = before

    def cannot_know(self, path: str, what: str) -> None:
        sentence = f"{path}: {what} cannot be known before the stack is built"
        self.unknowns[sentence] = None
