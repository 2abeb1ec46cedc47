"""Loads a Heat template and the files that it refers to into a bundle."""

import argparse
import contextlib
import json
import os
from collections.abc import Collection, Sequence
from typing import Any
from urllib import parse

from bayplan.formats import Doc, heat, loading
from bayplan.formats.heat import environments, registry
from bayplan.formats.heat.language import parsing
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.language.template import VERSION_KEYS, Template
from bayplan.formats.heat.resources import nested
from bayplan.model.errors import InvalidInput
from bayplan.model.stack import Stack

_LIMITS = loading.MANIFEST_LIMITS
# A template without a version is still recognized, to report that error.
_TEMPLATE_KEYS = *VERSION_KEYS, "resources", "Resources"
_MAX_FILES = 2_000


def _assignment(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def add_inputs(
    parser: argparse.ArgumentParser, previous: bool = False
) -> None:
    whose = "with --previous: its" if previous else "a template's"
    parser.add_argument(
        *(["--previous-environment"] if previous else ["-e", "--environment"]),
        metavar="ENV",
        action="append",
        default=[],
        help=f"{whose} environment file (may be repeated; the last wins)",
    )
    parser.add_argument(
        *(["--previous-parameter"] if previous else ["-P", "--parameter"]),
        metavar="KEY=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help=f"{whose} parameter (may be repeated)",
    )


def open_file(path: str) -> loading.File:
    """Load a template or a manifest, each by its own rules for YAML."""
    name, data = _read(path)
    text = _decode(data, errors="replace")
    if any(key in text for key in VERSION_KEYS):
        try:
            file = loading.File(name, parsing.parse(text, name, True), text)
        except InvalidInput:
            # A manifest may have such a word in its user data.
            if not _is_manifest(data, name):
                raise
        else:
            if is_template(file):
                return file
    return loading.File(name, loading.load_bytes(data, name, _LIMITS), text)


def _is_manifest(data: bytes, name: str) -> bool:
    with contextlib.suppress(InvalidInput):
        doc = loading.load_bytes(data, name, _LIMITS)
        return isinstance(doc, dict) and "groups" in doc
    return False


def is_template(file: loading.File) -> bool:
    doc = file.doc
    return isinstance(doc, dict) and any(key in doc for key in _TEMPLATE_KEYS)


def bundle(
    file: loading.File,
    environment_paths: Sequence[str],
    parameters: Sequence[tuple[str, str]],
) -> Doc:
    """Gather what `openstack stack create` would send, but fetch no URL."""
    if not is_template(file):
        raise InvalidInput(f"{file.name}: not a Heat template")
    loader = _FileLoader()
    template = loader.template(file.doc, file.name)
    loaded = [(path, loader.environment(path)) for path in environment_paths]
    loader.finish()
    return {
        "template": template,
        "files": loader.files,
        "environment": environments.merge(loaded, loader.types),
        "parameters": _parameters(parameters),
        "validate": True,
    }


def _parameters(given: Sequence[tuple[str, str]]) -> Doc:
    """Like Heat's client, take a lone -P as pairs with semicolons between."""
    if len(given) == 1:
        pairs = [w.partition("=") for w in "=".join(given[0]).split(";")]
        if all(key and equals for key, equals, _ in pairs):
            return {key: value for key, _, value in pairs}
    return dict(given)


def read(
    file: loading.File, bundle: Doc, existing: Collection[str] = ()
) -> Stack:
    with file.blamed():
        return heat.read(bundle, existing)


def _read(path: str) -> tuple[str, bytes]:
    return loading.read_file(path, _LIMITS)


def _decode(data: bytes, errors: str = "backslashreplace") -> str:
    return data.decode(json.detect_encoding(data), errors)


class _FileLoader:
    """Gives each file one name, wherever it is referred to from."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        # Of all the templates' parameters, for merging environments.
        self.types: dict[str, str] = {}
        self._templates: list[str] = []

    def template(self, doc: Any, path: str) -> Any:
        with contextlib.suppress(InvalidInput):
            template = Template(doc)
            for name in template.section("parameters"):
                self.types.setdefault(name, Declaration(template, name).type)
        return self._relinked(doc, os.path.dirname(path))

    def environment(self, path: str) -> Doc:
        name, data = _read(path)
        doc = parsing.parse(_decode(data), name, strict=True)
        doc = environments.check(doc, name)
        mapped = doc.get("resource_registry", {})
        folder = os.path.dirname(path)
        return doc | {"resource_registry": self._remapped(mapped, folder)}

    def finish(self) -> None:
        # The list grows during the loop. The Heat reader reports a template's
        # errors later, if the template is used.
        for path in self._templates:
            text = self.files[path] = _decode(_read(path)[1])
            with contextlib.suppress(InvalidInput):
                doc = self.template(parsing.parse(text, path, True), path)
                self.files[path] = json.dumps(doc, ensure_ascii=False)

    def _relinked(self, value: Any, folder: str) -> Any:
        if isinstance(value, list):
            return [self._relinked(each, folder) for each in value]
        if not isinstance(value, dict):
            return value
        found = {}
        for key, each in value.items():
            if not isinstance(each, str):
                found[key] = self._relinked(each, folder)
            elif key == "get_file":
                found[key] = self._add_file(_locate(each, folder))
            elif key in ("type", "Type") and registry.is_template(each):
                found[key] = self._add_template(_locate(each, folder))
            else:
                found[key] = each
        return found

    def _remapped(self, mapped: Doc, folder: str) -> Doc:
        if isinstance(base := mapped.get("base_url"), str):
            folder = _locate(base, folder)
        found: Doc = {}
        for key, each in mapped.items():
            if isinstance(each, dict):
                found[key] = self._remapped(each, folder)
            elif key == "base_url":
                continue
            elif isinstance(each, str) and registry.is_template(each):
                found[key] = self._add_template(_locate(each, folder))
            else:
                found[key] = each
        return found

    def _is_new(self, path: str) -> bool:
        # Not a pipe or a device, which might never end.
        if path in self.files or not os.path.isfile(path):
            return False
        if len(self.files) == _MAX_FILES:
            raise InvalidInput(f"more than the limit of {_MAX_FILES:,} files")
        return True

    def _add_file(self, path: str) -> str:
        if self._is_new(path):
            self.files[path] = _decode(_read(path)[1])
        return path

    def _add_template(self, path: str) -> str:
        # It may be there already, as the target of a get_file.
        if path not in self._templates and (
            path in self.files or self._is_new(path)
        ):
            self.files[path] = ""
            self._templates.append(path)
        return path


def _locate(name: str, folder: str) -> str:
    if nested.is_url(name):
        return name
    if name.startswith("file://"):
        name = parse.unquote(name.removeprefix("file://"))
    elif nested.is_url(folder):
        return f"{folder.rstrip('/')}/{name}"
    path = os.path.normpath(os.path.join(folder, name))
    return os.path.join(os.curdir, path) if path == loading.STDIN else path
