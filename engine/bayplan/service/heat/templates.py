"""Reads tenants' templates so that no expression can block the engine."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from bayplan.formats import Doc, heat
from bayplan.formats.heat import limits
from bayplan.formats.heat.language import pending
from bayplan.model.errors import Busy, InvalidInput
from bayplan.model.heat_names import RULE_RESOURCE, RULES_KEY
from bayplan.model.stack import Stack, StackServer
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.stacks import changes
from bayplan.service.workers.pool import CutShort

# The word may be spelt with escapes, in a file that is still text.
_MAY_HAVE_YAQL = re.compile(r"yaql|\\\\[xuU]|!!binary|[yaq]\\\\\\[nr]")
_MAY_HAVE_PATTERN = re.compile(r"[pP]attern|\\\\\\[nr]")

# What Heat's API shows in place of a hidden parameter's value.
_MASK = "******"
_VALUES = "parameters", "parameter_defaults"
# Stands for a digest that depends on such a value.
_HIDDEN = "hidden"


def read(bundle: Doc, existing: Collection[str], budget: Budget) -> Stack:
    """Use a worker if need be: a regex or yaql can run for ever."""
    text = json.dumps(bundle)
    if not _MAY_HAVE_YAQL.search(text) and not (
        bundle.get("validate") and _MAY_HAVE_PATTERN.search(text)
    ):
        return heat.read(bundle, existing)
    try:
        found = budget.run(_in_a_worker, (bundle, list(existing)))
    except OutOfTime as cut:
        if isinstance(cut, CutShort) and cut.undecided.code == "busy":
            # Heat takes an invalid template as final.
            raise Busy(
                "no worker is free to read the template: try again later"
            ) from None
        raise InvalidInput(
            f"the template could not be read within {budget.seconds:.0f} s"
        ) from None
    if isinstance(found, InvalidInput):
        raise found
    return found


def reader(bundle: Doc, budget: Budget) -> changes.Read:
    return lambda existing, removed: read(
        bundle | {"removed": removed}, existing, budget
    )


def read_masked(
    bundle: Doc, existing: Collection[str], budget: Budget
) -> Stack:
    """Read what Heat's API shows, taking hidden parameters as unknown."""
    one, other = (_with_unknowns(bundle, seed) for seed in (1, 2))
    stack = read(one, existing, budget)
    if one == other:
        return stack
    # Whatever differs in a second reading depends on a hidden value.
    second = read(other, existing, budget)

    def marked(server: StackServer, twin: StackServer) -> StackServer:
        digests = {
            name: each if twin.digests.get(name) == each else _HIDDEN
            for name, each in server.digests.items()
        }
        return dataclasses.replace(server, digests=digests)

    return dataclasses.replace(
        stack,
        servers=tuple(map(marked, stack.servers, second.servers)),
        patterns=tuple(map(marked, stack.patterns, second.patterns)),
        rolling=tuple(
            a if a == b else dataclasses.replace(a, digest=_HIDDEN)
            for a, b in zip(stack.rolling, second.rolling, strict=False)
        ),
    )


def unmasked(built: Stack, wanted: Stack) -> Stack:
    """Take whatever was hidden in `built` to be as `wanted` has it."""
    later = {server.path: server.digests for server in wanted.servers}
    groups = {group.path: group.digest for group in wanted.rolling}

    def of_server(server: StackServer) -> StackServer:
        if _HIDDEN not in server.digests.values():
            return server
        known = later.get(server.path, {})
        digests = {
            name: known.get(name, each) if each == _HIDDEN else each
            for name, each in server.digests.items()
        }
        return dataclasses.replace(server, digests=digests)

    return dataclasses.replace(
        built,
        servers=tuple(map(of_server, built.servers)),
        rolling=tuple(
            dataclasses.replace(group, digest=groups.get(group.path, _HIDDEN))
            if group.digest == _HIDDEN
            else group
            for group in built.rolling
        ),
    )


def digest(bundle: Doc) -> str:
    """Return what is the same for a bundle and for Heat's masked copy."""
    template = _mapping(bundle["template"])
    declared = _mapping(template.get("parameters", template.get("Parameters")))
    hidden = {
        name
        for name, each in declared.items()
        for key in ("hidden", "NoEcho")
        if str(_mapping(each).get(key)).lower() == "true"
    }
    environment = _mapping(bundle.get("environment"))
    values = [
        {k: v for k, v in given.items() if k not in hidden}
        for given in (_mapping(environment.get(name)) for name in _VALUES)
    ]
    parts = bundle["template"], bundle.get("files") or {}, values
    registry = environment.get("resource_registry") or {}
    text = json.dumps([*parts, registry], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def mentions_rules(bundle: Doc) -> bool:
    text = json.dumps(bundle)
    return RULE_RESOURCE in text or RULES_KEY in text


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _with_unknowns(bundle: Doc, seed: int) -> Doc:
    placeholders = pending.Placeholders(limits.Meter())
    environment = dict(_mapping(bundle.get("environment")))
    for section in environment.keys() & _VALUES:
        environment[section] = {
            name: placeholders.unknown([name, seed]) if each == _MASK else each
            for name, each in _mapping(environment[section]).items()
        }
    return bundle | {"environment": environment}


def _in_a_worker(
    job: tuple[Doc, list[str]], budget: Budget
) -> Stack | InvalidInput:
    try:
        return heat.read(*job)
    except InvalidInput as error:
        return InvalidInput(str(error))
