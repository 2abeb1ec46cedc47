"""Put a case's command to the planner, as the command line would."""

from bayplan.formats import move_plan, snapshot
from bayplan.formats import plan as plan_format
from bayplan.planner import moves
from tests.cases import replay
from tests.unit import builders as b


def to(case):
    """Return the plan's document."""
    match case["command"]:
        case ["plan"]:
            return plan_format.write(b.plan(case["cloud"], case["request"]))
        case ["plan", "--make-room"]:
            cloud, deployment = b.read(case["cloud"], case["request"])
            plan = moves.make_room(cloud, deployment, b.endless())
        case ["drain", *hosts]:
            plan = moves.drain(
                snapshot.read(case["cloud"]), hosts, b.endless()
            )
        case ["repair"]:
            plan = moves.repair(snapshot.read(case["cloud"]), b.endless())
        case command:
            raise ValueError(f"no such command: {command}")
    return move_plan.write(plan)


def world(case):
    """Return the case as the judge sees it."""
    verb, *options = case["command"]
    draining = tuple(options) if verb == "drain" else ()
    return replay.World(
        case["cloud"], case.get("request"), draining, verb == "repair"
    )
