"""Move requests and their plans, as they are stored."""

from bayplan.formats import Doc, filled, saved_plan
from bayplan.formats import step as step_format
from bayplan.model import moves
from bayplan.model.awkward import Way
from bayplan.model.campaign import Campaign, Skipped, Wave
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import MoveOptions, MovePlan, RuleKey
from bayplan.model.plan import Outcome
from bayplan.model.rule import RuleType


def dump_options(options: MoveOptions) -> Doc:
    return {
        "per_host": options.per_host,
        "allow_downtime": options.allow_downtime,
        "move_protected": options.move_protected,
        "fenced": None if options.fenced is None else sorted(options.fenced),
    } | filled(
        {
            "ways": sorted(map(str, options.ways)),
            "chosen": {key: str(way) for key, way in sorted(options.chosen)},
            "bend": sorted(map(list, options.bend)),
        }
    )


def load_options(doc: Doc) -> MoveOptions:
    fenced = None if doc["fenced"] is None else frozenset(doc["fenced"])
    return MoveOptions(
        doc["per_host"],
        doc["allow_downtime"],
        doc["move_protected"],
        fenced,
        ways=frozenset(map(Way, doc.get("ways", ()))),
        chosen=frozenset(
            (k, Way(w)) for k, w in doc.get("chosen", {}).items()
        ),
        bend=frozenset(RuleKey(*each) for each in doc.get("bend", ())),
    )


def _dump_campaign(campaign: Campaign) -> Doc:
    return {
        "max_hosts": campaign.max_hosts,
        "max_per": list(map(list, campaign.max_per)),
        "done": sorted(campaign.done),
        "within": campaign.within,
        "windows": list(campaign.windows),
        "time_zone": campaign.time_zone,
        "hook_timeout": campaign.hook_timeout,
        "return_timeout": campaign.return_timeout,
        "notice": campaign.notice,
        "time_limit": campaign.time_limit,
        "detours": campaign.detours,
    }


def _load_campaign(doc: Doc) -> Campaign:
    return Campaign(
        doc["max_hosts"],
        tuple((level, most) for level, most in doc["max_per"]),
        frozenset(doc["done"]),
        within=doc["within"],
        windows=tuple(doc["windows"]),
        time_zone=doc["time_zone"],
        hook_timeout=doc["hook_timeout"],
        return_timeout=doc["return_timeout"],
        notice=doc["notice"],
        time_limit=doc["time_limit"],
        detours=doc["detours"],
    )


def dump(request: MoveRequest) -> Doc:
    hosts, rules = request.hosts, request.rules
    return {
        "purpose": request.purpose.value,
        "terms": dump_options(request.options),
        "hosts": None if hosts is None else list(hosts),
        "rules": None if rules is None else list(map(list, rules)),
        "aim": request.goal.value,
        "max_moves": request.max_moves,
        "room_for": request.room_for and list(request.room_for),
        "automation": request.automation,
        "campaign": request.campaign and _dump_campaign(request.campaign),
    }


def load(doc: Doc) -> MoveRequest:
    hosts, rules = doc["hosts"], doc["rules"]
    room_for = doc.get("room_for")
    return MoveRequest(
        moves.Purpose(doc["purpose"]),
        load_options(doc["terms"]),
        None if hosts is None else tuple(hosts),
        None if rules is None else tuple(RuleKey(*each) for each in rules),
        moves.RebalanceGoal(doc["aim"]),
        doc["max_moves"],
        doc["automation"],
        _load_campaign(doc["campaign"]) if doc.get("campaign") else None,
        room_for=moves.RoomFor(*room_for) if room_for else None,
    )


def dump_plan(plan: MovePlan, request: MoveRequest) -> Doc:
    """Write what a run needs in addition to the plan's document."""
    return dump(request) | {
        "steps": list(map(step_format.dump, plan.steps)),
        "mended": list(map(list, plan.repaired)),
        "in_place": list(plan.in_place),
        "shelved": [each.rule and list(each.rule) for each in plan.downtime],
        "waves": [
            [list(w.hosts), w.moves, w.last_step, w.detours]
            for w in plan.waves
        ],
        "least_waves": plan.least_waves,
    }


def _load_violation(doc: Doc) -> moves.Violation:
    project, deployment = doc["project"] or "", doc["deployment"] or ""
    name = doc["rule"].removeprefix(f"{deployment}/")
    return moves.Violation(
        RuleKey(project, deployment, name),
        RuleType(doc["type"]),
        doc["level"],
        doc["excess"],
        tuple(doc["uuids"]),
        tuple(doc["hosts"]),
        doc["message"],
    )


def load_plan(doc: Doc) -> tuple[MovePlan, MoveRequest]:
    """Read a stored plan, whose "errand" key holds `dump_plan`'s output."""
    more, request = doc["errand"], load(doc["errand"])
    plan = MovePlan(
        Outcome(doc["outcome"]),
        NO_PROJECT,
        NO_PROJECT,
        tuple(map(saved_plan.server, doc["servers"])),
        tuple(map(step_format.load, more["steps"])),
        purpose=request.purpose,
        options=request.options,
        vacated=tuple(doc["vacated"]),
        stranded=tuple(
            moves.Stranded(
                *map(each.get, ("id", "uuid", "project", "host")),
                *map(each.get, ("code", "message", "proved")),
            )
            for each in doc["stranded"]
        ),
        in_place=tuple(more.get("in_place", ())),
        bent=tuple(map(_load_violation, doc.get("bent", ()))),
        repaired=tuple(RuleKey(*each) for each in more["mended"]),
        downtime=tuple(
            moves.Downtime(
                rule and RuleKey(*rule), tuple(each["uuids"]), each["message"]
            )
            for rule, each in zip(
                more["shelved"], doc["downtime"], strict=True
            )
        ),
        waves=tuple(
            Wave(tuple(hosts), *numbers)
            for hosts, *numbers in more.get("waves", ())
        ),
        least_waves=more.get("least_waves", 0),
        skipped=tuple(Skipped(**each) for each in doc.get("skipped", ())),
    )
    return plan, request
