"""Errands and their plans, to the store and back."""

from bayplan.formats import Doc, saved
from bayplan.formats import step as step_format
from bayplan.model.errand import NO_PROJECT, Errand
from bayplan.model.moves import (
    Aim,
    Downtime,
    MovePlan,
    Purpose,
    RuleKey,
    Stranded,
    Terms,
)
from bayplan.model.plan import Outcome


def dump_terms(terms: Terms) -> Doc:
    return {
        "per_host": terms.per_host,
        "allow_downtime": terms.allow_downtime,
        "move_protected": terms.move_protected,
        "fenced": None if terms.fenced is None else sorted(terms.fenced),
    }


def load_terms(doc: Doc) -> Terms:
    fenced = None if doc["fenced"] is None else frozenset(doc["fenced"])
    return Terms(
        doc["per_host"], doc["allow_downtime"], doc["move_protected"], fenced
    )


def dump(errand: Errand) -> Doc:
    hosts, rules = errand.hosts, errand.rules
    return {
        "purpose": errand.purpose.value,
        "terms": dump_terms(errand.terms),
        "hosts": None if hosts is None else list(hosts),
        "rules": None if rules is None else list(map(list, rules)),
        "aim": errand.aim.value,
        "max_moves": errand.max_moves,
        "automation": errand.automation,
    }


def load(doc: Doc) -> Errand:
    hosts, rules = doc["hosts"], doc["rules"]
    return Errand(
        Purpose(doc["purpose"]),
        load_terms(doc["terms"]),
        None if hosts is None else tuple(hosts),
        None if rules is None else tuple(RuleKey(*each) for each in rules),
        Aim(doc["aim"]),
        doc["max_moves"],
        doc["automation"],
    )


def dump_plan(plan: MovePlan, errand: Errand) -> Doc:
    """Write what it takes, beside a plan's document, to carry it out."""
    return dump(errand) | {
        "steps": list(map(step_format.dump, plan.steps)),
        "mended": list(map(list, plan.mended)),
        "shelved": [list(each.rule) for each in plan.downtime],
    }


def load_plan(doc: Doc) -> tuple[MovePlan, Errand]:
    """Read a stored plan's document, whose `errand` is from `dump_plan`."""
    more, errand = doc["errand"], load(doc["errand"])
    plan = MovePlan(
        Outcome(doc["outcome"]),
        NO_PROJECT,
        NO_PROJECT,
        tuple(map(saved.server, doc["servers"])),
        tuple(map(step_format.load, more["steps"])),
        purpose=errand.purpose,
        terms=errand.terms,
        vacated=tuple(doc["vacated"]),
        stranded=tuple(
            Stranded(
                *map(each.get, ("id", "uuid", "project", "host")),
                *map(each.get, ("code", "message", "proved")),
            )
            for each in doc["stranded"]
        ),
        mended=tuple(RuleKey(*each) for each in more["mended"]),
        downtime=tuple(
            Downtime(RuleKey(*rule), tuple(each["uuids"]), each["message"])
            for rule, each in zip(
                more["shelved"], doc["downtime"], strict=True
            )
        ),
    )
    return plan, errand
