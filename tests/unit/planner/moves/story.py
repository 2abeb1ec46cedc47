"""Day-two plans in a few words."""

import itertools

import testtools

from bayplan.formats import snapshot
from bayplan.model.moves import MoveOptions
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from tests.unit import builders as b


def cloud(hosts, *servers, apps=(), **sections):
    """Each server is the arguments of `builders.server`, or its result."""
    listed = [s if isinstance(s, dict) else b.server(*s) for s in servers]
    return snapshot.read(
        b.snapshot(hosts, servers=listed, deployments=list(apps), **sections)
    )


def pair(kind, flavor="c1", **more):
    """The deployment app, whose w-0 and w-1 are under the rule `kept`."""
    rule = b.rule(kind, "w", name="kept", **more)
    return b.manifest(rule, w=b.group(2, flavor))


def nova_group(policy, *members):
    return {"name": "g", "policy": policy, "members": list(members)}


def drain(cloud, *hosts, **options):
    return moves.drain(cloud, hosts, b.endless(), MoveOptions(**options))


def repair(cloud, hosts=None, rules=None, **options):
    allowed = MoveOptions(**options)
    return moves.repair(cloud, b.endless(), allowed, hosts=hosts, rules=rules)


def ticking(looks):
    """A budget that ends once its clock has been looked at so many times."""
    return Budget(looks, itertools.count().__next__)


class MovesTest(testtools.TestCase):
    def assert_moves(self, plan, *moves, outcome="planned"):
        """Each move is written as "web h1>h2", in the order of the steps."""
        made = [f"{m.server} {m.source}>{m.host}" for m in plan.moves]
        self.assertEqual((outcome, list(moves)), (plan.outcome, made))

    def assert_stranded(self, plan, code, *ids):
        self.assertEqual(
            [(each, code, True) for each in ids],
            [(s.id, s.code, s.proved) for s in plan.stranded],
        )
