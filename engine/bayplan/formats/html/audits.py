"""An audit as a page."""

from collections import Counter

from bayplan.formats import Doc
from bayplan.formats.html import clouds, hosts, page
from bayplan.formats.html.hosts import Marks
from bayplan.formats.html.page import Note
from bayplan.formats.text.layout import counted
from bayplan.formats.text.moves import why_not_survived
from bayplan.formats.text.names import project_of
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HOST

_WORST_FIRST = "no", "undecided", "yes"
# By a headroom's code.
_CAUSES = {
    "capacity": "No headroom if it fails",
    "no-host": "If it fails, no other host suits one of its servers",
    "rule": "If it fails, a rule leaves one of its servers no host",
}
_REFUSED = "If it fails, Nova would not evacuate one of its servers"


def write(doc: Doc, cloud: Cloud, origin: str = "") -> str:
    """Draw an audit over the hosts of the audited cloud."""
    broken = len(doc["violations"])
    view = page.ViewModel(
        "Audit",
        counted(broken, "broken rule") if broken else "no broken rule",
        "bad" if broken else "good",
        clouds.size(cloud),
        _notes(doc),
        [_violations(doc, cloud), _orphans(doc), _headroom(doc)],
        hosts.of_cloud(cloud, _marks(doc, cloud)),
    )
    return page.write(view, origin)


def _marks(doc: Doc, cloud: Cloud) -> Marks:
    rules = {
        key: clouds.rule_name(each["rule"], cloud)
        for each in doc["violations"]
        for key in each["uuids"]
    }
    marks = clouds.residents(cloud, rules)
    for violation in doc["violations"]:
        name = clouds.rule_name(violation["rule"], cloud)
        for host in violation["hosts"]:
            marks.alerts[host].append(f"Breaks {name}")
    for host in {orphan["host"] for orphan in doc["orphans"]}:
        marks.alerts[host].append("Has an orphaned allocation")
    for each in doc["unlabelled"]:
        levels = " or ".join(each["levels"])
        marks.alerts[each["host"]].append(f"Has no {levels}")
    for each in doc["headroom"]:
        if each["level"] == HOST and each["answer"] == "no":
            marks.alerts[each["domain"]].append(
                _CAUSES.get(each.get("code", "capacity"), _REFUSED)
            )
    return marks


def _notes(doc: Doc) -> list[Note]:
    notes = []
    answers = Counter((h["level"], h["answer"]) for h in doc["headroom"])
    for level in dict.fromkeys(level for level, _ in answers):
        no, undecided, yes = (answers[level, a] for a in _WORST_FIRST)
        text = (
            f"If one {level} failed, its servers could be evacuated in "
            f"{yes:,} of {counted(no + undecided + yes, 'case')}"
        )
        remark = f", with {undecided:,} undecided." if undecided else "."
        tone = "bad" if no else "warn" if undecided else "good"
        notes.append(Note(tone, "Failures", text + remark))
    if unlabelled := len(doc["unlabelled"]):
        text = f"Missing on {counted(unlabelled, 'host')}."
        notes.append(Note("warn", "Labels", text))
    notes += (Note("warn", "Rules", w) for w in doc.get("warnings", ()))
    return notes


def _violations(doc: Doc, cloud: Cloud) -> Doc:
    rows: list[list[object]] = [
        [
            clouds.rule_name(each["rule"], cloud),
            project_of(each),
            [_name(key, cloud) for key in each["uuids"]],
            each["hosts"],
            each["message"],
        ]
        for each in doc["violations"]
    ]
    headings = "Rule", "Project", "Servers", "Hosts", "How"
    return page.table("Broken rules", rows, *headings)


def _name(key: str, cloud: Cloud) -> str:
    # A live cloud is read after its audit, and may have lost the server.
    return cloud.servers[key].label if key in cloud.servers else key


def _orphans(doc: Doc) -> Doc:
    rows: list[list[object]] = [
        [
            [each["host"]],
            each["consumer"],
            ", ".join(f"{n:,} {of}" for of, n in each["resources"].items()),
        ]
        for each in doc["orphans"]
    ]
    return page.table("Orphaned allocations", rows, "Host", "Consumer", "Has")


def _headroom(doc: Doc) -> Doc:
    lacking = sorted(
        (each for each in doc["headroom"] if each["answer"] != "yes"),
        key=lambda h: (_WORST_FIRST.index(h["answer"]), h["level"] == HOST),
    )
    rows: list[list[object]] = [
        [
            each["level"],
            [each["domain"]],
            f"{each['servers']:,}",
            why_not_survived(each),
        ]
        for each in lacking
    ]
    headings = "Level", "Name", "Servers", "Why"
    return page.table("Failures not shown to be survived", rows, *headings)
