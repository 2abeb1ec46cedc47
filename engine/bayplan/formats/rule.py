"""A rule's keys, which manifests, templates and the rules file all have."""

from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.fields import FieldError
from bayplan.model.rule import Rule, RuleType

SETTINGS: fields.Readers = {
    "type": fields.member_of(
        RuleType,
        # Valet's names.
        diversity=RuleType.ANTI_AFFINITY,
        quorum_diversity=RuleType.QUORUM,
        exclusivity=RuleType.EXCLUSIVE,
    ),
    "level": fields.level,
    "soft": fields.flag,
    "max": fields.whole(1),
    "max_skew": fields.whole(),
}
# The rule type that each of these settings belongs to.
OWNERS = {"max": RuleType.ANTI_AFFINITY, "max_skew": RuleType.SPREAD}


def parse(doc: object, more: fields.Readers, *required: str) -> dict[str, Any]:
    """Read a rule's settings, and whatever `more` keys it has here."""
    found = fields.record(doc, {**more, **SETTINGS}, "type", *required)
    for setting, owner in OWNERS.items():
        if setting in found and found["type"] is not owner:
            raise FieldError(f"is for {owner} rules only", setting)
    return found


def write(rule: Rule) -> Doc:
    doc: Doc = {
        "name": rule.name,
        "type": rule.type.value,
        "level": rule.level,
        "members": list(rule.members),
        "soft": rule.soft,
    }
    for setting, owner in OWNERS.items():
        if rule.type is owner:
            doc[setting] = getattr(rule, setting)
    return doc
