"""Which resources Heat makes before which, as far as that orders servers."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from bayplan.formats.heat.faults import TooLarge
from bayplan.formats.heat.language.template import Template
from bayplan.formats.heat.resources import groups
from bayplan.formats.heat.resources.resource import Resource, if_valid
from bayplan.formats.heat.resources.scope import Scope
from bayplan.model.stack import StackServer, ancestry

_WAITS = (
    "AWS::CloudFormation::WaitCondition",
    "OS::Heat::SwiftSignal",
    "OS::Heat::WaitCondition",
)
# A resource's name as written, and the value that each condition around it
# must have.
_Mention = tuple[object, tuple[tuple[object, bool], ...]]


def read(
    resources: Sequence[Resource],
    scopes: Sequence[Scope],
    servers: Sequence[StackServer],
) -> dict[str, tuple[str, ...]]:
    """Return what each resource requires, if that leads to a server."""
    found: dict[str, set[str]] = {}
    mentions: dict[tuple[Template, str], list[_Mention]] = {}
    # A stack is not refused for the cost of this.
    with contextlib.suppress(TooLarge):
        for scope in scopes:
            for name, each in scope.resources.items():
                if (key := (scope.template, name)) not in mentions:
                    mentions[key] = list(_of_definition(*key))
                found[each.path] = set(_required(scope, mentions[key]))
        for each in resources:
            if isinstance(each, groups.ResourceChain):
                for first, then in if_valid(partial(_links, each)) or ():
                    found[then] = {first}
    dependents: dict[str, list[str]] = {}
    for path, required in found.items():
        for other in required:
            dependents.setdefault(other, []).append(path)
    for wait in (each for each in resources if each.type in _WAITS):
        if wait.path in found:
            for path in _signallers(wait, dependents):
                found[wait.path].add(path)
                dependents.setdefault(path, []).append(wait.path)
    holders = {path for each in servers for path in ancestry(each.path)}
    leading = _with_dependents(holders, dependents)
    return {
        path: tuple(sorted(kept))
        for path, required in found.items()
        if (kept := required & leading)
    }


def _of_definition(template: Template, name: str) -> Iterator[_Mention]:
    written, key = template.section("resources")[name], template.dialect.key
    named = written.get(key("depends_on"))
    for each in named if isinstance(named, list) else [named]:
        yield each, ()
    for part in "properties", "metadata":
        yield from _mentions(written.get(key(part)))


def _mentions(snippet: object) -> Iterator[_Mention]:
    """Values are not traced, since Heat counts even one that is dropped."""
    call = isinstance(snippet, dict) and len(snippet) == 1
    match snippet:
        case {"get_resource": name} | {"Ref": name} if call:
            yield name, ()
        case {"get_attr": [name, *rest]} | {"Fn::GetAtt": [name, *rest]} if (
            call
        ):
            yield name, ()
            yield from _mentions(rest)
        case {"if": [test, *values]} | {"Fn::If": [test, *values]} if call:
            for holds, value in zip((True, False), values, strict=False):
                for name, tests in _mentions(value):
                    yield name, ((test, holds), *tests)
        case dict():
            yield from _mentions(list(snippet.values()))
        case list():
            for each in snippet:
                yield from _mentions(each)


def _required(scope: Scope, mentions: Sequence[_Mention]) -> Iterator[str]:
    def name_in(mention: _Mention) -> object:
        written, tests = mention
        if any(scope.holds(test) is (not holds) for test, holds in tests):
            return None
        return scope.evaluate(written)

    for mention in mentions:
        name = if_valid(partial(name_in, mention))
        if isinstance(name, str) and name in scope.resources:
            yield scope.resources[name].path


def _links(chain: Resource) -> list[tuple[str, str]]:
    if str(chain.properties["concurrent"].value()).lower() == "true":
        return []
    return list(itertools.pairwise(c.path for c in chain.children.values()))


def _signallers(
    wait: Resource, dependents: Mapping[str, Collection[str]]
) -> set[str]:
    """Whatever is given a wait condition's handle may be what it awaits."""
    key = wait.definition.written_in.template.dialect.key("handle")
    handle = if_valid(lambda: wait.referent(wait.properties[key].value()))
    if handle is None:
        return set()
    later = _with_dependents([wait.path], dependents)
    return _with_dependents([handle.path], dependents) - later


def _with_dependents(
    paths: Iterable[str], dependents: Mapping[str, Collection[str]]
) -> set[str]:
    found = set(paths)
    pending = list(found)
    while pending:
        new = set(dependents.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
