"""Rewords a plan in a template's terms, in place of the planner's groups."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping

from bayplan.model.deployment import Member
from bayplan.model.plan import HARDWARE, Fix, Plan, Refusal
from bayplan.planner.formatting import listed
from bayplan.planner.stacks.hints import HINT
from bayplan.planner.stacks.translation import Translation

_SETTINGS = {"zones": "availability_zone"}


def reworded(
    plan: Plan, translation: Translation, named: Collection[str]
) -> Plan:
    """`named` are the operator's rules."""
    # The planner's drift is only how the request asks for a resize.
    paths = tuple(translation.paths[name] for name in plan.unchecked)
    plan = dataclasses.replace(plan, drift=(), unchecked=paths)
    if not (
        plan.refusal or plan.undecided or plan.shortfalls or plan.warnings
    ):
        return plan
    names = _Names(translation)
    undecided = plan.undecided and dataclasses.replace(
        plan.undecided, message=names.in_text(plan.undecided.message)
    )
    return dataclasses.replace(
        plan,
        refusal=plan.refusal and _refusal(plan.refusal, names, named),
        undecided=undecided,
        shortfalls=tuple(
            dataclasses.replace(each, message=names.in_text(each.message))
            for each in plan.shortfalls
        ),
        warnings=tuple(map(names.in_text, plan.warnings)),
    )


class _Names:
    def __init__(self, translation: Translation) -> None:
        self.origins = translation.origins
        groups: dict[str, list[str]] = {}
        for text, path in translation.paths.items():
            if member := Member.parse(text):
                groups.setdefault(member.group, []).append(path)
        self._shown = {
            **{name: re.sub(r"#\d+$", "", name) for name in self.origins},
            **{name: _of_paths(paths) for name, paths in groups.items()},
            **translation.paths,
        }
        # A name that is one plain word is that of a resource already.
        odd = [
            n for n, s in self._shown.items() if n != s and set(n) & {*".#/"}
        ]
        self._odd = sorted(odd, key=len, reverse=True)

    def in_text(self, text: str) -> str:
        for key, own in _SETTINGS.items():
            text = re.sub(rf"(?<=\S)\.{key}\b", f".{own}", text)
        if not (found := [name for name in self._odd if name in text]):
            return text
        names = "|".join(map(re.escape, found))
        pattern = rf"(?<![\w/`-])({names})(?![\w#/`-])"
        return re.sub(pattern, lambda match: self._shown[match[0]], text)

    def in_change(self, change: Mapping[str, object]) -> dict[str, object]:
        return {
            key: self.in_text(value) if isinstance(value, str) else value
            for key, value in change.items()
        }


def _of_paths(paths: list[str]) -> str:
    """Return one path that covers these, with * where they differ."""
    if paths[0].startswith("/"):
        return "other stacks"
    split = [path.split("/") for path in paths]
    if len(set(map(len, split))) > 1:
        return listed(paths)
    parts = (
        names[0] if len(set(names)) == 1 and names[0][0] != "*" else "*"
        for names in zip(*split, strict=True)
    )
    return "/".join(parts).removesuffix("/*")


def _refusal(
    refusal: Refusal, names: _Names, named: Collection[str]
) -> Refusal:
    if refusal.code == "availability":
        causes = tuple(c for c in refusal.conflict if ".update." not in c)
        spare = (HARDWARE if c in refusal.private else c for c in causes)
        message = (
            "The servers would fit in the end, but Heat builds each "
            "replacement before it deletes the original"
            + (f": too little is spare of {listed(spare)}." if causes else ".")
        )
        refusal = Refusal(
            "capacity",
            message,
            message,
            causes,
            refusal.fixes,
            private=refusal.private,
        )
    return dataclasses.replace(
        refusal,
        message=names.in_text(refusal.message),
        tenant_message=names.in_text(refusal.tenant_message),
        conflict=tuple(dict.fromkeys(map(names.in_text, refusal.conflict))),
        fixes=tuple(_fixes(refusal.fixes, names, named)),
        funnels=tuple(
            dataclasses.replace(each, group=names.in_text(each.group))
            for each in refusal.funnels
        ),
    )


def _fixes(
    fixes: Iterable[Fix], names: _Names, named: Collection[str]
) -> Iterable[Fix]:
    """Keep those that a template or an operator can carry out."""
    for fix in fixes:
        keys = {key for change in fix.changes for key in change}
        rules = [str(c["rule"]) for c in fix.changes if "rule" in c]
        # A template has these its own way: see smaller_groups and other_zones.
        if not (
            keys & {"count", "zones"}
            or any(key.startswith("update.") for key in keys)
            or any(names.origins.get(r, "").startswith(HINT) for r in rules)
        ):
            yield dataclasses.replace(
                fix,
                message=names.in_text(fix.message),
                operator_only=fix.operator_only
                or any(r in named for r in rules),
                changes=tuple(map(names.in_change, fix.changes)),
            )
