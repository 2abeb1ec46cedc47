"""Holds the answer to a case to the judge and the exhaustive searches."""

from collections import Counter

from tests.cases import answers, replay
from tests.unit import builders as b
from tests.unit.planner import fixing
from tests.unit.planner.moves import exhaustive as moves
from tests.unit.planner.update import exhaustive as updates


def check(case):
    """Return the kind of the case and its outcome, or raise replay.Wrong."""
    plan = answers.to(case)
    if plan["steps"] or plan["outcome"] == "unchanged":
        replay.judge(answers.world(case), plan, orders=4)
    kind = "update" if case["command"] == ["plan"] else plan["purpose"]
    (_check_update if kind == "update" else _check_moves)(case, plan)
    if plan["refusal"] and "request" in case:
        _check_fixes(case, plan["refusal"]["fixes"])
    return kind, plan["outcome"]


def _require(true, what):
    if not true:
        raise replay.Wrong(what)


def _check_update(case, plan):
    documents = case["cloud"], case["request"]
    if plan["refusal"]:
        found = updates.fewest_moves(*documents)
        _require(found is None, "it is refused, and there is a plan")
        return
    _require(not plan["undecided"], "so small an update is undecided")
    count = sum(step["action"] == "migrate" for step in plan["steps"])
    policies = (g.get("update", {}) for g in documents[1]["groups"].values())
    if count and not any(policy.get("replace") for policy in policies):
        found = updates.fewest_moves(*documents, below=count)
        _require(found is None, f"{found} moves would do, not {count}")


def _check_moves(case, plan):
    found = len(plan["stranded"]), plan["moves"]
    if plan["undecided"] or (not plan["refusal"] and not plan["fewest"]):
        # Nothing is claimed of other plans.
        return
    best = moves.best(case)
    if plan["refusal"] and plan["purpose"] == "make-room":
        _require(best is None, "it is refused, and moves would make room")
    elif plan["unmended"]:
        _require(not best or best[0] > found[0], "all rules could be mended")
    elif plan["fewest"]:
        _require(best == found, f"the best is {best}, not {found}")
    else:
        _require(best[0] == found[0], f"only {best[0]} need stay")


def _check_fixes(case, fixes):
    snapshot, manifest = documents = case["cloud"], case["request"]
    had = Counter(
        replay.group_of(server["name"])
        for server in snapshot["servers"]
        if server.get("deployment") == manifest["name"]
    )
    costly = []
    for fix in fixes:
        force = fix["code"] == "force"
        changed = fixing.changed(documents, fix["changes"])
        plan = b.plan(*changed, force=force)
        _require(plan.fits, f"{fix['message']} leaves it {plan.outcome}")
        counts = {
            c["group"]: c["count"] for c in fix["changes"] if "count" in c
        }
        _require(all(counts.values()), f"{fix['message']} names a count of 0")
        costly.append(
            force
            or any(count < had[name] for name, count in counts.items())
            or any(each.get("update.replace") for each in fix["changes"])
        )
        said = any(w in fix["message"] for w in ("lost", "deletes", "empty d"))
        _require(said == costly[-1], f"{fix['message']} misstates its cost")
    _require(costly == sorted(costly), "a fix that loses data comes early")
