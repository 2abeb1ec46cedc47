"""Random stacks and updates, judged by trying every layout."""

import itertools
import time
from collections import Counter

import testtools
from hypothesis import assume, given
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.deployment import DeploymentKey
from bayplan.model.rule import Rule, RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import preview
from bayplan.planner.stacks.grouping import Grouping, StackSettings
from tests.unit.formats.heat.stacks import hot, read, ref, rule, server

SIZES = {"small": 1, "large": 2}
HOSTS = range(4)


def cloud(room, hosts=HOSTS):
    """Hosts two to a rack."""
    capacity = {"VCPU": room, "MEMORY_MB": 99, "DISK_GB": 99}
    return snapshot.read(
        {
            "version": 1,
            "flavors": {
                f: {"vcpus": n, "ram_mb": 1} for f, n in SIZES.items()
            },
            "hosts": {
                f"h{n}": {
                    "topology": {"rack": f"r{n // 2}"},
                    "capacity": capacity,
                }
                for n in hosts
            },
        }
    )


def plan(where, template, previous=None, setting=None):
    before = previous and read(previous)
    budget = Budget(30, time.monotonic)
    return preview.plan(
        where, "p", "shop", read(template), before, budget, setting
    )


def layout(found):
    return {each.id: int(each.host[1:]) for each in found.servers}


def keeps(kind, level, members, hosts):
    width = 2 if level == "rack" else 1
    inside = Counter(hosts[name] // width for name in members)
    match kind:
        case "affinity":
            return len(inside) == 1
        case "spread":
            counts = [inside[host // width] for host in HOSTS]
            return max(counts) - min(counts) <= 1
        case "exclusive":
            others = hosts.keys() - members
            return not any(hosts[name] // width in inside for name in others)
    # A quorum of up to four allows one in a domain, as the other two do.
    return max(inside.values()) == 1


_servers = st.dictionaries(
    st.sampled_from("cd"), st.sampled_from(list(SIZES))
).map(lambda more: {"a": "small", "b": "small"} | more)


class PlannedHostTest(testtools.TestCase):
    @given(
        st.integers(2, 4),
        st.sampled_from([kind.value for kind in RuleType]),
        st.sampled_from(["host", "rack"]),
        _servers,
        _servers,
        st.sets(st.sampled_from("abcd")),
    )
    def test_an_update_fits_with_nothing_freed_and_keeps_its_rule(
        self, room, kind, level, old, new, replaced
    ):
        def template(flavors, changed=()):
            members = map(ref, sorted(flavors.keys() - {"d"}))
            servers = {
                name: server(flavor, user_data=str(name in changed))
                for name, flavor in flavors.items()
            }
            return hot(**servers, rule=rule(kind, *members, level=level))

        first = plan(cloud(room), template(old))
        assume(first.outcome == "planned")
        was = layout(first)
        coming = [n for n in new if n in replaced or old.get(n) != new[n]]

        def sound(hosts):
            used = Counter()
            for name, flavor in old.items():
                used[was[name]] += SIZES[flavor]
            for name in coming:
                used[hosts[name]] += SIZES[new[name]]
            return (
                max(used.values()) <= room
                and all(hosts[n] == was[n] for n in new.keys() - coming)
                and keeps(kind, level, new.keys() - {"d"}, hosts)
            )

        update = plan(cloud(room), template(new, replaced), template(old))

        if update.refusal is None:
            self.assertTrue(sound(layout(update)), update)
        elif old.keys().isdisjoint(coming) and old.keys() <= new.keys():
            # With nobody on the way out, the end is all that matters.
            for hosts in itertools.product(HOSTS, repeat=len(coming)):
                added = dict(zip(coming, hosts, strict=True))
                self.assertFalse(sound(was | added), added)

    def test_a_refusal_speaks_of_no_manifest_s_update_policy(self):
        def template(own, other):
            return hot(
                a=server(user_data=own),
                b=server(other),
                apart=rule("anti-affinity", ref("a"), ref("b")),
            )

        before, after = template("1", "small"), template("2", "large")

        refusal = plan(cloud(9, range(2)), after, before).refusal

        self.assertIn("before it deletes the original", refusal.tenant_message)
        self.assertNotIn("strategy", repr(refusal))

    def test_a_tenant_is_not_told_to_ease_the_operator_s_rule(self):
        member = server(metadata={"bayplan:rules": "edge"})
        edge = Rule("edge", RuleType.ANTI_AFFINITY, ())

        found = plan(
            cloud(9, [0]),
            hot(a=member, b=member),
            None,
            StackSettings({"edge": edge}),
        )

        easing = [f for f in found.refusal.fixes if "edge" in f.message]
        self.assertEqual({True}, {fix.operator_only for fix in easing})

    def test_a_stack_s_own_rule_cannot_pass_for_the_operator_s(self):
        stack = read(hot(a=server(), pci=rule("exclusive", ref("a"))))
        setting = StackSettings({"pci": Rule("pci", RuleType.EXCLUSIVE, ())})

        grouping = Grouping(
            DeploymentKey("p", "shop"), stack, stack.servers, setting, {}, {}
        )

        self.assertEqual({"pci#2": "pci"}, grouping.origins)
