"""Faults that fuzzing has found, each with the right answer."""

import json

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.formats import manifest, plan, saved_plan, snapshot, step
from bayplan.model.errors import InvalidInput, TooLarge
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.stack import Paths, covers
from bayplan.model.stack_record import key_of
from bayplan.planner.stacks import grouping, preview
from tests.unit import builders as b
from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import (
    group,
    hot,
    of_type,
    read,
    ref,
    rule,
    server,
)
from tests.unit.tracker import fakes

HALF = "\ud800"


class DocumentsTest(testtools.TestCase):
    def refusal(self, hosts=None, **sections):
        doc = b.snapshot(hosts or b.hosts(8), **sections)
        return str(self.assertRaises(InvalidInput, snapshot.read, doc))

    def test_half_of_a_character_is_refused_in_any_text(self):
        self.assertEqual(
            "snapshot: hosts.h1.topology.rack: has half of a surrogate pair",
            self.refusal({"h1": b.host(rack=HALF)}),
        )

    def test_what_others_are_to_refer_to_needs_a_name(self):
        nameless = {"name": "", "policy": "affinity"}
        self.assertEqual(
            [
                "snapshot: hosts.'': a name cannot be empty",
                "snapshot: servers[0]: needs a name or a uuid",
                "snapshot: server_groups[0]: needs a name or an id",
                "snapshot: networks[0].name: a name cannot be empty",
            ],
            [
                self.refusal({"": b.host()}),
                self.refusal(servers=[b.server("", "h1")]),
                self.refusal(server_groups=[nameless]),
                self.refusal(networks=[""]),
            ],
        )

    def test_but_an_id_will_do(self):
        cloud = snapshot.read(
            b.snapshot(
                b.hosts(8),
                servers=[b.server("", "h1", uuid="s")],
                networks=[{"name": "", "id": "n"}],
            )
        )
        again = snapshot.read(snapshot.write(cloud))

        self.assertEqual("", again.servers["s"].name)
        self.assertEqual("n", again.project_resources.networks[0].id)

    def test_a_step_whose_reason_lists_many_groups_is_read_back(self):
        needs = {f"{n:0200}": b.group() for n in range(21)}
        doc = b.manifest(**needs, web=b.group(21, depends_on=list(needs)))
        found = b.plan(b.snapshot(b.hosts(64)), doc)
        (wait,) = (each for each in found.steps if each.action == "wait")

        self.assertGreater(len(wait.reason), 4096)
        self.assertEqual(wait, step.load(step.dump(wait)))
        self.assertIn(wait, saved_plan.read(plan.write(found)).steps)


class TemplatesTest(stacks.StackTest):
    def on_record(self, template):
        """Return the stack as a reader of the cloud's snapshot has it."""
        stack, key = read(template), key_of("default", "s")
        grouped = grouping.Grouping(
            key, stack, stack.servers, grouping.StackSettings(), {}, {}
        )
        return manifest.read(manifest.write(grouped.deployment), "default")

    def preview(self, **resources):
        cloud = snapshot.read(b.snapshot(b.hosts(8, 8)))
        stack = read(hot(**resources))
        return preview.plan(cloud, "default", "s", stack, None, b.endless())

    def test_no_name_of_a_rule_spoils_the_snapshot(self):
        rules = {name: rule("affinity", "a") for name in (" ", "x\ny", "xy")}
        found = self.on_record(hot(a=server(), **rules))

        self.assertEqual(["rule", "xy", "xy#2"], [r.name for r in found.rules])

    def test_nor_does_a_huge_number_of_servers_per_host(self):
        most = {"max_server_per_host": 10**30}
        found = self.on_record(
            hot(
                g=of_type("OS::Nova::ServerGroup", rules=most),
                a=server(scheduler_hints={"group": ref("g")}),
            )
        )

        self.assertEqual([MAX_AMOUNT], [each.max for each in found.rules])

    def test_a_name_that_nova_cannot_have_is_refused_unquoted(self):
        for name in "x" * 256, "a\nb", HALF:
            for place, properties in {
                "flavor": {"flavor": name},
                "availability_zone": {"availability_zone": name},
                "scheduler_hints.group": {"scheduler_hints": {"group": name}},
                "metadata.bayplan:rules": {
                    "metadata": {"bayplan:rules": name}
                },
            }.items():
                self.assertEqual(
                    f"resources.a.properties.{place}: expected a name: one "
                    "line of at most 255 characters",
                    self.refusal(hot(a=server(**properties))),
                )

    def test_and_so_is_one_that_heat_cannot_have(self):
        for name in "x" * 256, HALF:
            self.assertIn(
                "must be at most 255 whole characters",
                self.refusal(hot(**{name: server()})),
            )

    def test_a_fault_is_one_short_line(self):
        message = self.refusal(hot(a=of_type("x" * 5000 + "\n.yaml")))

        self.assertTrue(message.endswith("xxx\\n.yaml is missing"), message)
        self.assertLess(len(message), 700)

    def test_rules_that_multiply_are_refused(self):
        self.patch(grouping, "MAX_RULES", 24)
        self.patch(grouping, "MAX_MEMBERSHIPS", 24)
        unlike = group(5, server("c1", availability_zone="az%index%"))
        for cause, resources in {
            "each pair": {"b": unlike, "r": rule("apart", "a", "b")},
            "every rule": {"r": group(5, rule("affinity", "a"))},
        }.items():
            error = self.assertRaises(
                TooLarge, self.preview, a=unlike, **resources
            )
            self.assertIn(cause, str(error))

    @given(
        *[
            st.lists(
                st.lists(st.sampled_from("ab*"), min_size=1, max_size=3).map(
                    "/".join
                )
            )
        ]
        * 2
    )
    def test_the_index_of_paths_finds_what_a_member_covers(
        self, paths, members
    ):
        index = Paths(paths)
        for member in members:
            covered = [path for path in paths if covers(member, path)]
            self.assertEqual(covered, index.under(member))


class NotificationsTest(fakes.TrackerTest):
    def test_text_that_nova_cannot_have_is_skipped(self):
        before = self.model
        with self.assertLogs("bayplan.tracker"):
            for text in HALF, "x" * 256:
                self.tell("update", "s", "h1", display_name=text)
                self.tell("update", "s", "h1", metadata={"a": text})
                self.send(
                    "aggregate.add_host.end",
                    fakes.versioned(uuid="u", name="x", hosts=[text]),
                )

        self.assertIs(before, self.model)
        self.assertEqual(
            6, self.tracker.status()["notifications"]["malformed"]
        )

    def test_a_tenant_s_huge_number_per_host_is_no_limit(self):
        payload = fakes.versioned(
            uuid="g",
            project_id="alpha",
            policy="anti-affinity",
            rules={"max_server_per_host": "9" * 30},
        )
        self.send("server_group.create", payload)
        doc = json.loads(json.dumps(snapshot.write(self.model)))

        self.assertEqual(
            MAX_AMOUNT, snapshot.read(doc).server_groups["g"].max_per_host
        )
