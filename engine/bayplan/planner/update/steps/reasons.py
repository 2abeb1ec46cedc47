"""The short reason that is shown with each of a server's steps."""

from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.words import listed


def of(pair: Pair) -> str:
    if pair.spec is None:
        return "no longer wanted"
    if not pair.differences:
        return "new server"
    words = []
    for each in pair.differences:
        if each.name == "rules" and isinstance(each.after, list):
            words.append(f"to keep {listed(each.after)}")
        elif each.name == "request":
            words.append(f"a {each.after} was asked for")
        elif each.name == "state":
            words.append(f"it is {each.before}, not {each.after}")
        elif each.name == "balanced":
            words.append("its load balancers leave it out")
        elif each.name == "attachments":
            words.append("it lacks what was attached by hand")
        elif each.name == "members":
            words.append("it lists a member that is gone")
        elif each.name != "owner":
            words.append(f"a change of {each.name.replace('_', ' ')}")
    return "; ".join(words) or "adopted"
