"""Move requests and their plans, as they are stored."""

from bayplan.formats import Doc, saved_plan
from bayplan.formats import step as step_format
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import (
    Downtime,
    MoveOptions,
    MovePlan,
    Purpose,
    RebalanceGoal,
    RuleKey,
    Stranded,
)
from bayplan.model.plan import Outcome


def dump_terms(terms: MoveOptions) -> Doc:
    return {
        "per_host": terms.per_host,
        "allow_downtime": terms.allow_downtime,
        "move_protected": terms.move_protected,
        "fenced": None if terms.fenced is None else sorted(terms.fenced),
    }


def load_terms(doc: Doc) -> MoveOptions:
    fenced = None if doc["fenced"] is None else frozenset(doc["fenced"])
    return MoveOptions(
        doc["per_host"], doc["allow_downtime"], doc["move_protected"], fenced
    )


def dump(move_request: MoveRequest) -> Doc:
    hosts, rules = move_request.hosts, move_request.rules
    return {
        "purpose": move_request.purpose.value,
        "terms": dump_terms(move_request.terms),
        "hosts": None if hosts is None else list(hosts),
        "rules": None if rules is None else list(map(list, rules)),
        "aim": move_request.aim.value,
        "max_moves": move_request.max_moves,
        "automation": move_request.automation,
    }


def load(doc: Doc) -> MoveRequest:
    hosts, rules = doc["hosts"], doc["rules"]
    return MoveRequest(
        Purpose(doc["purpose"]),
        load_terms(doc["terms"]),
        None if hosts is None else tuple(hosts),
        None if rules is None else tuple(RuleKey(*each) for each in rules),
        RebalanceGoal(doc["aim"]),
        doc["max_moves"],
        doc["automation"],
    )


def dump_plan(plan: MovePlan, move_request: MoveRequest) -> Doc:
    """Write what a run needs in addition to the plan's document."""
    return dump(move_request) | {
        "steps": list(map(step_format.dump, plan.steps)),
        "mended": list(map(list, plan.mended)),
        "shelved": [list(each.rule) for each in plan.downtime],
    }


def load_plan(doc: Doc) -> tuple[MovePlan, MoveRequest]:
    """Read a stored plan, whose "errand" key holds `dump_plan`'s output."""
    more, move_request = doc["errand"], load(doc["errand"])
    plan = MovePlan(
        Outcome(doc["outcome"]),
        NO_PROJECT,
        NO_PROJECT,
        tuple(map(saved_plan.server, doc["servers"])),
        tuple(map(step_format.load, more["steps"])),
        purpose=move_request.purpose,
        terms=move_request.terms,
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
    return plan, move_request
