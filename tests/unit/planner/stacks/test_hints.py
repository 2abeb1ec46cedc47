"""Hosts that a template names, or ties to those of other servers."""

import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.formats.heat.stacks import hot, ref
from tests.unit.planner.stacks.previews import (
    FLAVORS,
    PreviewTest,
    cloud,
    hosts_in,
    plan,
    running,
    server,
)

ID = "11111111-2222-3333-4444-555555555555"
FILTERS = {"filters": ["SameHostFilter", "DifferentHostFilter"]}
HOSTS = "h1", "h2", "h3"


class NamedHostTest(PreviewTest):
    def test_each_form_gets_that_host_or_none(self):
        full = cloud(room=1, servers=[running("other", "h3")])
        for zone in "az2:h3", ":h3", "az2:h3:h3", "az2::h3", "az1:h3":
            template = hot(a=server(availability_zone=zone))

            self.assertEqual({"a": "h3"}, hosts_in(plan(cloud(), template)))
            self.assert_refused(plan(full, template), "a.availability_zone")

    def test_a_tenant_s_refusal_names_no_host(self):
        template = hot(a=server("large", availability_zone="az2:h3"))

        refusal = plan(cloud(room=1), template).refusal

        self.assertNotIn("h3", refusal.tenant_message)

    def test_nova_runs_no_filter_on_it(self):
        kept = {"name": "k", "hosts": ["h1"]}
        kept["metadata"] = {"filter_tenant_id": "other"}
        where = cloud(hosts=1, aggregates=[kept])

        self.assertEqual("refused", plan(where, hot(a=server())).outcome)
        self.assert_fits(plan(where, hot(a=server(availability_zone=":h1"))))

    def test_it_does_not_bind_a_resize(self):
        old, new = (
            hot(a=server(flavor, availability_zone="az1:h1"))
            for flavor in ("small", "large")
        )

        self.assertEqual({"a": "h2"}, hosts_in(plan(cloud(), new, old)))


class HintTest(PreviewTest):
    def test_a_hint_may_name_a_server_outside_the_stack(self):
        servers = [running("db", "h2", uuid=ID)]
        where = cloud(hosts=2, servers=servers, policy=FILTERS)
        adopted = server() | {"external_id": ID}
        for named in ID, ref("db"):
            template = hot(
                db=adopted,
                near=server(scheduler_hints={"same_host": named}),
                far=server(scheduler_hints={"different_host": [named]}),
            )

            found = hosts_in(plan(where, template))

            self.assertEqual({"near": "h2", "far": "h1"}, found)

    def test_heat_has_no_id_for_an_external_server_at_first(self):
        servers = [running("db", "h2", uuid=ID, project="other")]
        template = hot(
            db=server() | {"external_id": ID},
            near=server(scheduler_hints={"same_host": ref("db")}),
        )

        found = plan(cloud(servers=servers, policy=FILTERS), template)

        self.assertEqual({"near": "h2"}, hosts_in(found))

    def test_without_its_filter_a_hint_does_nothing_and_that_is_said(self):
        apart = server(scheduler_hints={"different_host": ref("a")})

        found = plan(cloud(hosts=1), hot(a=server(), b=apart))

        self.assert_warns(found, "Nova runs no DifferentHostFilter")

    def test_a_hint_that_is_not_judged_is_named_if_nova_reads_it(self):
        template = hot(a=server(scheduler_hints={"query": "[]"}))
        reading = cloud(policy={"filters": ["JsonFilter"]})

        self.assert_warns(plan(reading, template), "query is not judged")
        self.assertEqual((), plan(cloud(), template).warnings)

    @given(st.integers(2, 4), st.data())
    def test_a_stack_fits_if_and_only_if_some_layout_does(self, room, data):
        sizes, wishes, resources = {}, {}, {}
        for name in "abcd":
            flavor = data.draw(st.sampled_from(list(FLAVORS)))
            kinds = ["", "host"] + ["same_host", "different_host"] * 2
            kind = data.draw(st.sampled_from(kinds if sizes else kinds[:2]))
            among = HOSTS if kind == "host" else list(sizes)
            target = kind and data.draw(st.sampled_from(among))
            more = {"scheduler_hints": {kind: ref(target)} if kind else {}}
            if kind == "host":
                more = {"availability_zone": f":{target}"}
            sizes[name], wishes[name] = (
                FLAVORS[flavor]["vcpus"],
                (kind, target),
            )
            resources[name] = server(flavor, **more)

        def sound(hosts):
            used = Counter()
            for name, (kind, target) in wishes.items():
                used[hosts[name]] += sizes[name]
                there = hosts[name] == hosts.get(target, target)
                if kind and there == (kind == "different_host"):
                    return False
            return max(used.values()) <= room

        found = plan(cloud(room=room, policy=FILTERS), hot(**resources))

        layouts = itertools.product(HOSTS, repeat=len(sizes))
        possible = any(
            sound(dict(zip(sizes, e, strict=True))) for e in layouts
        )
        self.assertEqual("planned" if possible else "refused", found.outcome)
        self.assertTrue(not possible or sound(hosts_in(found)), found)
