"""Plans for hosts whose cells and devices are unknown, or only inferred."""

import dataclasses

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import move_plan, plan, snapshot
from bayplan.formats.html import plans as pages
from bayplan.formats.text import moves as move_text
from bayplan.formats.text import plans as text
from bayplan.model.errors import Conflict
from bayplan.model.plan_options import PlanOptions
from bayplan.planner import moves, saved_plans
from tests.unit import builders as b
from tests.unit.formats.heat import stacks
from tests.unit.formats.test_html import view_of
from tests.unit.planner import cells
from tests.unit.planner.moves import story
from tests.unit.planner.stacks import previews
from tests.unit.planner.update.story import moments


def group(count, flavor, image="one", **more):
    return b.group(count, flavor, image=image, **more)


def running(applied, *hosts):
    """All of a manifest's servers are on h1."""
    servers = [
        b.server(f"app/{name}-{n}", "h1", each["flavor"])
        for name, each in applied["groups"].items()
        for n in range(each["count"])
    ]
    return cells.snapshot(*hosts, servers=servers, deployments=[applied])


class Naming(testtools.TestCase):
    APP = b.manifest(nfv=group(2, "p4"), web=group(1, "c1"))

    def test_the_plan_its_first_line_and_its_page_say_so(self):
        found = b.plan(cells.snapshot(cells.unknown(16)), self.APP)
        doc = plan.for_tenant(plan.write(found))
        first, *rest = text.plan(doc)

        self.assertEqual(["app/nfv-0", "app/nfv-1"], doc["unchecked"])
        self.assertEqual("app: planned, but unchecked", first)
        self.assertIn("turn down app/nfv-0..1", " ".join(rest))
        self.assertIn("that they need, or", " ".join(rest))
        view = view_of(pages.write(doc))
        self.assertEqual(
            ("planned, but unchecked", "warn"), (view["verdict"], view["tone"])
        )

    def test_known_cells_leave_no_doubt_and_no_warning(self):
        found = b.plan(cells.snapshot(cells.host(8, 8)), self.APP)

        self.assertEqual(("planned", ()), (found.outcome, found.warnings))
        self.assertNotIn("unchecked", plan.write(found))

    def test_an_alias_that_is_not_known(self):
        cloud = cells.snapshot(cells.host(8, gpus=[0]))
        found = b.plan(
            cloud | {"pci_aliases": "unknown"}, b.manifest(a=group(1, "gpu"))
        )

        self.assertEqual(("app/a-0",), found.unchecked)


class Losses(testtools.TestCase):
    def test_originals_are_still_deleted_at_the_end(self):
        cloud = running(b.manifest(a=group(2, "p4")), cells.unknown(16))

        found = b.plan(cloud, b.manifest(z=group(2, "p4")))

        self.assertEqual(("app/z-0", "app/z-1"), found.unchecked)
        deletes = [s.final for s in found.steps if s.action == "delete"]
        self.assertEqual([True, True], deletes)

    def test_but_not_to_make_room(self):
        before, after = (b.manifest(**{n: group(2, "p4")}) for n in "az")

        found = b.plan(running(before, cells.unknown(8)), after)

        self.assertEqual(
            ("unchecked", ()), (found.undecided.code, found.steps)
        )
        self.assertIn("cell databases", found.undecided.message)
        self.assertTrue(b.plan(running(before, cells.host(4, 4)), after).fits)

    def test_no_fix_leads_to_such_a_plan(self):
        update = {"replace": True, "max_unavailable": 0}
        before = b.manifest(a=group(1, "p4", update=update))
        after = b.manifest(a=group(1, "p4", "two", update=update))

        for host, offered in (cells.host(4), True), (cells.unknown(4), False):
            fixes = b.plan(running(before, host), after).refusal.fixes
            self.assertEqual(
                offered, any("max_unavailable" in f.message for f in fixes)
            )

    def test_a_saved_plan_cannot_rebuild_any_sooner(self):
        after = b.manifest(a=group(1, "c1", "two"), z=group(1, "p4"))
        doc = running(b.manifest(a=group(1, "c1")), cells.unknown(8))
        fresh = b.plan(doc, after)
        (create,) = (s for s in fresh.steps if s.action == "create")
        rest = [s for s in fresh.steps if s is not create]
        steps = [
            dataclasses.replace(s, id=n, after=(n - 1,) * (n > 1))
            for n, s in enumerate([*rest, create], 1)
        ]
        saved = dataclasses.replace(fresh, steps=tuple(steps))
        asked = *b.read(doc, after), PlanOptions()

        self.assertEqual(
            fresh.steps, saved_plans.restore(*asked, fresh, fresh).steps
        )
        error = self.assertRaises(
            Conflict, saved_plans.restore, *asked, saved, fresh
        )
        self.assertIn("unchecked", str(error))

    GROUPS = st.dictionaries(
        st.sampled_from("abc"),
        st.builds(
            group,
            st.integers(1, 2),
            st.sampled_from(["c1", "p2", "p3"]),
            st.sampled_from(["one", "two"]),
            update=st.fixed_dictionaries({"replace": st.booleans()}),
        ),
        min_size=1,
    )

    @hypothesis.given(GROUPS, GROUPS, st.integers(1, 12))
    def test_no_order_destroys_before_they_all_run(self, before, after, spare):
        hosts = cells.unknown(18), cells.unknown(spare)

        found = b.plan(
            running(b.manifest(**before), *hosts), b.manifest(**after)
        )

        pinned = {
            s.id
            for s in found.steps
            if s.takes and "PCPU" in s.takes.resources
        }
        losses = {
            s.id for s in found.steps if s.action in ("delete", "rebuild")
        }
        for begun, done in moments(found.steps, spare):
            self.assertTrue(pinned <= done or losses.isdisjoint(begun))


class Moves(testtools.TestCase):
    def cloud(self, flavor="p2", state="up", **sections):
        hosts = cells.unknown(8) | {"state": state}, cells.unknown(8)
        names = ("app/w-0", "app/w-1")
        servers = [b.server(name, "h1", flavor) for name in names]
        return snapshot.read(
            cells.snapshot(*hosts, servers=servers, **sections)
        )

    def test_a_drain_says_so(self):
        doc = move_plan.write(story.drain(self.cloud(), "h1"))

        self.assertCountEqual(["app/w-0", "app/w-1"], doc["unchecked"])
        self.assertEqual(
            "drain: planned, but unchecked", next(move_text.plan(doc))
        )

    def test_nothing_is_shelved_that_might_not_come_back(self):
        groups = [story.nova_group("affinity", "app/w-0", "app/w-1")]

        for flavor, outcome in ("c1", "planned"), ("p2", "undecided"):
            cloud = self.cloud(flavor, server_groups=groups)
            found = story.drain(cloud, "h1", allow_downtime=True)
            self.assertEqual(outcome, found.outcome)
        self.assertEqual(
            ("unchecked", ()), (found.undecided.code, found.steps)
        )

    def test_an_evacuation_rests_only_on_those_that_must_join_it(self):
        together = [story.pair("affinity", "p2")]

        alone = story.repair(self.cloud(state="down"))
        bound = story.repair(self.cloud(state="down", deployments=together))

        self.assertEqual(("planned", 2), (alone.outcome, len(alone.unchecked)))
        self.assertEqual(
            ("unchecked", ()), (bound.undecided.code, bound.steps)
        )


class Stacks(testtools.TestCase):
    def preview(self, before, after, host=None):
        doc = cells.snapshot(host or cells.unknown(16), default_project="p")
        doc["hosts"]["h1"]["capacity"]["DISK_GB"] = 100
        doc["flavors"] = {
            n: f | {"disk_gb": 1} for n, f in doc["flavors"].items()
        }
        return previews.plan(
            snapshot.read(doc), stacks.hot(**after), stacks.hot(**before)
        )

    def test_a_preview_names_resources(self):
        old = {"a": previews.server("c1")}

        found = self.preview(old, old | {"nfv": previews.server("p4")})

        self.assertEqual(
            ("planned", ("nfv",)), (found.outcome, found.unchecked)
        )

    def test_heat_may_delete_or_rebuild_at_once(self):
        old, new = {"a": previews.server("c1")}, {"nfv": previews.server("p4")}
        rebuilt = {"a": previews.server("c1", image="other")}

        for after in (new, new | rebuilt):
            self.assertEqual(
                "unchecked", self.preview(old, after).undecided.code
            )
            self.assertTrue(self.preview(old, after, cells.host(8, 8)).fits)

    def test_an_original_outlasts_its_own_replacement(self):
        old, new = ({"a": previews.server("p4", key_name=k)} for k in "xy")

        self.assertEqual("planned", self.preview(old, new).outcome)

    def test_inferred_usage_stops_only_an_update_that_destroys(self):
        host = cells.host(8, 8, inferred=True)
        old = {name: previews.server("p4") for name in "ab"}
        more = old | {"c": previews.server("p5")}

        grown = self.preview(old, more, host)
        swapped = self.preview(old | {"x": previews.server("c1")}, more, host)

        self.assertEqual("inferred-usage", grown.undecided.code)
        self.assertEqual("unchecked", swapped.undecided.code)


class InferredUsage(testtools.TestCase):
    def cloud(self, *more):
        """Each of h1's cells seems to have four CPUs free."""
        hosts = cells.host(8, 8, inferred=True), *more
        servers = [b.server(name, "h1", "p4") for name in "xy"]
        if more:
            servers.append(b.server("z", "h2", "p5"))
        return cells.snapshot(*hosts, servers=servers)

    def test_it_proves_nothing(self):
        found = b.plan(self.cloud(), b.manifest(a=group(1, "p5")))

        self.assertEqual("inferred-usage", found.undecided.code)
        self.assertIn("cell databases", found.undecided.message)
        self.assertNotIn("h1", found.undecided.message)

    def test_nor_of_an_update(self):
        before, after = (b.manifest(a=group(1, f)) for f in ("c1", "p5"))
        cloud = self.cloud(b.host()) | {"deployments": [before]}
        cloud["servers"][2] = b.server("app/a-0", "h2")

        self.assertEqual("inferred-usage", b.plan(cloud, after).undecided.code)
        cloud["hosts"]["h1"]["numa"]["inferred"] = False
        self.assertEqual("refused", b.plan(cloud, after).outcome)

    def test_but_sums_and_the_size_of_cells_still_do(self):
        empty = cells.snapshot(cells.host(8, 8, inferred=True))

        for cloud, wanted in (
            (self.cloud(), group(3, "p3")),
            (empty, group(1, "p9")),
        ):
            found = b.plan(cloud, b.manifest(a=wanted))
            self.assertEqual("refused", found.outcome)

    def test_nor_does_it_refuse_a_drain_or_fail_an_audit(self):
        cloud = snapshot.read(self.cloud(cells.host(8)))

        found = story.drain(cloud, "h2")
        audit = moves.audit(cloud, b.endless(), ["host"])

        self.assertEqual("inferred-usage", found.undecided.code)
        self.assertEqual([False], [each.proved for each in found.stranded])
        self.assertEqual("undecided", audit.headroom[1].answer)
