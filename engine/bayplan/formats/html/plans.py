"""A plan as a page."""

from collections.abc import Collection, Iterator

from bayplan.formats import Doc
from bayplan.formats.html import campaigns, clouds, effects, graph, hosts, page
from bayplan.formats.html.page import Note
from bayplan.formats.text import cells, changes, drift, names, plans
from bayplan.formats.text.layout import ALARM, counted, moment
from bayplan.formats.text.moves import campaign_totals
from bayplan.model.cloud import Cloud

_TONES = {"planned": "good", "unchanged": "good", "refused": "bad"}


def write(
    doc: Doc,
    cloud: Cloud | None = None,
    on_volumes: Collection[str] = (),
    origin: str = "",
) -> str:
    """Draw a plan, over the cloud that it was made on if that is known.

    `on_volumes` has the ids of the servers whose root disk is a volume.
    """
    marks = effects.marks(doc, cloud, on_volumes)
    campaigns.mark(doc, marks)
    places = {s.get("host"): s.get("topology", {}) for s in doc["servers"]}
    totals = list(changes.totals(doc))
    alarms = [line.lstrip(ALARM + " ") for line in totals if line[0] == ALARM]
    summary = totals[len(alarms) :] if doc["deployment"] else []
    if any(step["action"] == "evacuate" for step in doc["steps"]):
        alarms.append("What an evacuated server has on its host is lost.")
    if "waves" in doc:
        summary += campaign_totals(doc)
    elif moves := doc.get("moves"):
        proof = ", the fewest possible" if doc["fewest"] else ""
        summary.append(f"{counted(moves, 'move')}{proof}.")
    view = page.ViewModel(
        doc["deployment"] or doc["purpose"].capitalize(),
        plans.outcome(doc),
        _TONES.get(plans.outcome(doc), "warn"),
        " ".join(summary),
        [*(Note("bad", "Caution", a) for a in alarms), *_notes(doc, cloud)],
        [
            campaigns.waves(doc),
            campaigns.awkward_servers(doc),
            _servers(doc),
            _moves(doc),
            _funnels(doc),
        ],
        hosts.of_cloud(cloud, marks)
        if cloud
        else hosts.of_names(places, marks),
        graph.stages(campaigns.steps(doc)),
    )
    return page.write(view, " ".join([origin, *_facts(doc)]).strip())


def _facts(doc: Doc) -> Iterator[str]:
    if "created_at" in doc:
        yield f"Plan {doc['id']}, made at {moment(doc['created_at'])}."
    owners = map(
        names.project_of, [doc, *doc["steps"], *doc.get("stranded", ())]
    )
    if projects := sorted(set(filter(None, owners))):
        yield f"Project{'s' * (len(projects) > 1)}: {', '.join(projects)}."


def _notes(doc: Doc, cloud: Cloud | None) -> Iterator[Note]:
    # For a plan of moves, the refusal only summarizes these.
    stuck = [*doc.get("stranded", ()), *doc.get("unmended", ())]
    for each in stuck:
        if "id" in each:
            yield Note("bad", "Stays", names.left_behind(each))
        else:
            yield Note("bad", "Broken", each["message"])
    yield from campaigns.notes(doc)
    if (refusal := doc["refusal"]) and not stuck:
        yield Note("bad", "Refused", refusal["message"])
        if conflict := ", ".join(refusal["conflict"]):
            remark = "" if refusal["minimal"] else " (not shown to be minimal)"
            yield Note("bad", "Conflict", conflict + remark)
        for fix in refusal["fixes"]:
            yield Note("good", "Fix", fix["message"])
    if undecided := doc.get("undecided"):
        yield Note("warn", "Undecided", undecided["message"])
    for text in plans.unchecked(doc):
        yield Note("warn", "Unchecked", text)
    for rule in doc.get("bent", ()):
        yield Note("warn", "Bent", rule["message"])
    for downtime in doc.get("downtime", ()):
        yield Note("warn", "Downtime", downtime["message"])
    if repaired := doc.get("mended"):
        rules = (clouds.rule_name(rule, cloud) for rule in repaired)
        yield Note("good", "Repairs", ", ".join(rules))
    for each in doc.get("drift", ()):
        found, remedy = changes.value(each["found"]), drift.remedy(each)
        text = f"{each['id']} has {each['name']} {found}: {remedy}."
        yield Note("warn", "Drift", text)
    for each in doc.get("claimants", ()):
        text = f"{each['uuid']} only claims to be {each['id']}, and stays."
        yield Note("warn", "Not a member", text)
    for shortfall in doc["shortfalls"]:
        yield Note("warn", "Short", shortfall["message"])
    for warning in doc["warnings"]:
        yield Note("warn", "Warning", warning)


def _servers(doc: Doc) -> Doc:
    why = {
        change["id"]: "; ".join(
            line
            for difference in change["differences"]
            for line in changes.difference_lines(**difference)
        )
        for change in doc["changes"]
    }
    claims = {(s["id"], s.get("host")): cells.of(s) for s in doc["servers"]}
    rows: list[list[object]] = [
        [
            each.way or "keep",
            [each.id],
            each.flavor,
            [each.origin] if each.origin and each.origin != each.host else [],
            [each.host] if each.host else [],
            claims.get((each.id, each.host)),
            why.get(each.id),
        ]
        for each in effects.server_effects(doc)
    ]
    headings = "Action", "Server", "Flavor", "From", "Host"
    return page.table(
        "Servers", rows, *headings, "Cells and devices", "Change"
    )


def _moves(doc: Doc) -> Doc:
    rows: list[list[object]] = [
        [names.action_of(s), names.moved(s), names.project_of(s), s["uuid"]]
        for s in doc["steps"]
        if "shelved" in s
    ]
    return page.table("Moves", rows, "Action", "Server", "Project", "UUID")


def _funnels(doc: Doc) -> Doc:
    rows: list[list[object]] = []
    funnels = doc["refusal"]["funnels"] if doc["refusal"] else ()
    for funnel in (each for each in funnels if each["removed"]):
        left = funnel["hosts"]
        rows.append([funnel["group"], "in the cloud", None, f"{left:,}"])
        for each in funnel["removed"]:
            left -= each["hosts"]
            counts = f"{each['hosts']:,}", f"{left:,}"
            rows.append([funnel["group"], each["condition"], *counts])
    headings = "Group", "Hosts", "Ruled out", "Left"
    return page.table("Hosts for each group", rows, *headings)
