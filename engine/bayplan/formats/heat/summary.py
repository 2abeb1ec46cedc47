"""What `validate` shows of a stack, as a document and as text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import layout
from bayplan.model.fleet import HOST
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack import ANY, Paths, Stack, in_member

_MAX_ROWS = 50
_MAX_NAMES = 4


def write(stack: Stack) -> Doc:
    return {
        "servers": [
            {"id": server.path, "flavor": server.flavor}
            for server in stack.servers
        ],
        "rules": [*_server_groups(stack), *_rules(stack)],
        "unknowns": list(stack.unknowns),
        "warnings": [
            *(f"{m}; the stack will fail" for m in stack.details.mistakes),
            *stack.warnings,
        ],
    }


def _server_groups(stack: Stack) -> Iterator[Doc]:
    members = defaultdict(list)
    for server in stack.servers:
        members[server.server_group].append(server.path)
    for group in stack.server_groups:
        if ANY not in group.path.split("/"):
            policy = group.policy
            yield _entry(
                policy.rule_type, HOST, policy.soft, members[group.path]
            )


def _rules(stack: Stack) -> Iterator[Doc]:
    paths = Paths(server.path for server in stack.servers)
    rank = {server.path: at for at, server in enumerate(stack.servers)}
    for rule in stack.rules:
        for members in _instances(rule, paths):
            found = set[str]().union(*map(paths.under, members))
            listed = sorted(found, key=rank.__getitem__)
            yield _entry(rule.type, rule.level, rule.soft, listed)


def _instances(rule: Rule, paths: Paths) -> Iterator[Sequence[str]]:
    """Yield a rule's members, once for each scaled member that it is in."""
    names = rule.name.split("/")
    if ANY not in names:
        yield rule.members
        return
    home = names[: len(names) - names[::-1].index(ANY)]
    for actual in dict.fromkeys(
        tuple(path.split("/")[: len(home)])
        for path in paths.under("/".join(home))
    ):
        yield [in_member(member, home, actual) for member in rule.members]


def _entry(sort: RuleType, level: str, soft: bool, paths: list[str]) -> Doc:
    return {"type": sort.value, "level": level, "soft": soft, "servers": paths}


def as_text(name: str, doc: Doc) -> Iterator[str]:
    rules, more_rules = layout.first(_MAX_ROWS, doc["rules"])
    rows = [
        (each["id"], each["flavor"] or "unknown") for each in doc["servers"]
    ]
    headline = (
        f"{name}: a Heat template with "
        f"{layout.counted(len(doc['servers']), 'server')} and "
        f"{layout.counted(len(doc['rules']), 'rule')}"
    )
    rule_table = layout.table(["RULE", "LEVEL", "SERVERS"], map(_row, rules))
    return layout.sections(
        [layout.escaped(headline)],
        layout.listing(_MAX_ROWS, ["SERVER", "FLAVOR"], rows),
        [*rule_table, *more_rules] if rules else (),
        layout.notes(_MAX_ROWS, "Unknown: ", doc["unknowns"]),
        layout.notes(_MAX_ROWS, "Warning: ", doc["warnings"]),
    )


def _row(rule: Doc) -> list[object]:
    names = list(rule["servers"])
    if len(names) > _MAX_NAMES:
        names[_MAX_NAMES:] = [f"and {len(names) - _MAX_NAMES:,} more"]
    kind = f"soft {rule['type']}" if rule["soft"] else rule["type"]
    return [kind, rule["level"], ", ".join(names) or None]
