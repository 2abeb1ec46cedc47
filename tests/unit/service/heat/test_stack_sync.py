"""Stacks that the plug-in never told of, as the engine reads them."""

import copy

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Refused
from bayplan.service.heat import stack_sync
from bayplan.tracker.source import ListedStack, StackResource
from tests.unit.service.heat.test_stacks import (
    RACKS,
    StackCase,
    server,
    template,
)
from tests.unit.service.story import ADMIN, ALPHA

PLAIN = template(a=server(), b=server())


class FakeHeat:
    def __init__(self):
        self.listed, self.contents, self.read = {}, {}, []
        self.fault, self.unreadable = None, set()
        self.while_reading = lambda: None

    def has(self, bundle, ids, name="shop", state="CREATE_COMPLETE"):
        action, _, status = state.partition("_")
        before = self.listed.get(name)
        changed = f"{before.changed if before else ''}1"
        self.listed[name] = ListedStack(
            f"id-{name}", name, "alpha", action, status, changed
        )
        self.contents[name] = bundle, ids

    def exists(self):
        return True

    def stacks(self):
        every = self.some([each.id for each in self.listed.values()])
        return [each for each in every if each.action != "DELETE"]

    def some(self, ids):
        if self.fault:
            raise self.fault
        return [each for each in self.listed.values() if each.id in ids]

    def bundle(self, stack):
        self.while_reading()
        return self.contents[stack.name][0]

    def resources(self, stack):
        self.read.append(stack.name)
        if stack.name in self.unreadable:
            raise Refused("Heat answered with HTTP 500", 500)
        ids = self.contents[stack.name][1]
        return [StackResource(p, "OS::Nova::Server", ids[p]) for p in ids]


def group(count):
    properties = {"count": count, "resource_def": server()}
    return {"type": "OS::Heat::ResourceGroup", "properties": properties}


def with_secret(bundle, value, kind="string"):
    bundle = copy.deepcopy(bundle)
    secret = {"secret": {"type": kind, "hidden": True}}
    bundle["template"]["parameters"] = secret
    return bundle | {"environment": {"parameters": {"secret": value}}}


class SyncTest(StackCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.heat, engine = FakeHeat(), self.engine
        self.reader = stack_sync.StackSync(
            self.heat,
            engine.region,
            engine.endpoints[0].planner,
            engine.stacks,
        )

    def sync(self):
        self.reader.request()
        self.reader.step()

    def on_record(self, name="shop"):
        record = self.engine.region.snapshot().stacks.by_id(f"id-{name}")
        return record and record.current

    def status(self):
        return self.client.get_deployment(ALPHA, "heat:shop")["status"]

    def old(self, bundle, paths="ab", **more):
        ids = {path: self.boot("node0") for path in paths}
        self.heat.has(bundle, ids, **more)
        self.sync()
        return ids

    def preview(self, bundle):
        return self.client.plan_stack(ALPHA, bundle, name="shop")

    def test_an_old_stacks_rules_are_audited_and_repaired(self):
        ids = self.old(RACKS)

        self.assertEqual((ids, "completed"), (self.on_record(), self.status()))
        (move,) = self.client.repair(ADMIN)["steps"]
        self.assertEqual("cabinet1", self.rack(move["host"]))

    def test_a_new_rule_that_it_breaks_is_refused_with_its_servers(self):
        self.old(PLAIN)

        self.assertEqual("unchanged", self.preview(PLAIN)["outcome"])
        self.assertIn(
            "(a and b) already break apart",
            self.preview(RACKS)["refusal"]["message"],
        )

    def test_only_a_stack_that_has_changed_is_read_again(self):
        ids = self.old(PLAIN)
        self.heat.has(template(), {}, name="no-servers")
        self.sync()
        self.sync()
        self.assertEqual(["shop", "no-servers"], self.heat.read)

        del ids["b"]
        self.heat.has(template(a=server()), ids, state="UPDATE_COMPLETE")
        self.sync()
        self.assertEqual(ids, self.on_record())

        self.heat.has(template(), {}, state="DELETE_COMPLETE")
        self.sync()
        self.assertEqual([], list(self.client.list_deployments(ADMIN)))

    def test_nobody_joins_by_hints_or_by_an_id_in_a_template(self):
        mine = self.boot("node0")
        self.heat.has(PLAIN, {"a": mine, "b": self.boot("node1", project="x")})
        self.sync()
        self.ids["shop"] = {}
        self.build("b")

        self.sync()

        self.assertEqual({"a": mine}, self.on_record())

    def test_a_missed_end_gives_room_back_once_heat_can_be_believed(self):
        self.begin(RACKS)
        self.build("a")
        self.heat.has(RACKS, self.ids["shop"], state="CREATE_FAILED")
        self.sync()
        self.assertEqual((1, "running"), (len(self.held()), self.status()))

        self.wait(11)
        self.sync()

        self.assertEqual(({}, "failed"), (self.held(), self.status()))

    def test_an_unplanned_operations_end_has_it_read_at_once(self):
        self.ids["shop"] = {"a": self.boot("node0"), "b": self.boot("node2")}
        self.heat.has(PLAIN, self.ids["shop"])
        self.traversal = "unplanned"

        self.end()
        self.reader.step()

        self.assertEqual(self.ids["shop"], self.on_record())

    def test_a_read_never_undoes_an_operation_that_began_meanwhile(self):
        self.heat.while_reading = lambda: self.begin(RACKS)

        self.old(PLAIN)

        self.assertEqual((2, "running"), (len(self.held()), self.status()))

    def test_a_hidden_parameter_is_not_taken_for_a_change(self):
        bundle = template(a=server(user_data={"get_param": "secret"}))
        self.old(with_secret(bundle, "******"), "a")

        plan = self.preview(with_secret(bundle, "real"))

        self.assertEqual("unchanged", plan["outcome"])

    def test_what_the_plug_in_told_of_a_hidden_parameter_is_kept(self):
        bundle = template(a=server(user_data={"get_param": "secret"}))
        self.create(with_secret(bundle, "real"))
        self.heat.has(with_secret(bundle, "******"), self.ids["shop"])
        self.sync()

        (change,) = self.preview(with_secret(bundle, "new"))["changes"]

        self.assertEqual("replace", change["way"])

    def test_a_group_of_hidden_size_has_its_servers(self):
        bundle = template(g=group({"get_param": "secret"}))
        bundle = with_secret(bundle, "******", "number")

        self.assertEqual(self.old(bundle, ["g/0", "g/1"]), self.on_record())

    def test_a_hidden_parameter_that_may_not_change_refuses_no_preview(self):
        bundle = template(a=server(key_name={"get_param": "secret"}))
        masked, real = (with_secret(bundle, v) for v in ("******", "real"))
        fixed = {"resources": {"a": {"restricted_actions": "replace"}}}
        for each in (masked, real):
            each["template"]["parameters"]["secret"]["immutable"] = True
            each["environment"]["resource_registry"] = fixed
        self.old(masked, "a")

        self.assertEqual("unchanged", self.preview(real)["outcome"])

    def test_a_failed_update_keeps_the_servers_that_it_was_to_delete(self):
        ids = self.old(template(a=server()), "ab", state="UPDATE_FAILED")

        self.assertEqual((ids, "failed"), (self.on_record(), self.status()))
        (change,) = self.preview(template(a=server()))["changes"]
        self.assertEqual("delete", change["way"])

    def test_a_server_that_it_only_refers_to_is_left_to_its_own_stack(self):
        theirs = self.boot("node0")
        external = {"type": "OS::Nova::Server", "external_id": theirs}
        failed = {"name": "other", "state": "CREATE_FAILED"}
        self.heat.has(template(a=external), {"a": theirs}, **failed)
        self.sync()

        self.heat.has(template(a=server()), {"a": theirs})
        self.sync()

        self.assertEqual({"a": theirs}, self.on_record())

    def test_a_member_that_was_removed_long_ago_stays_removed(self):
        bundle = template(g=group(2))
        self.old(bundle, ["g/0", "g/2"])

        self.assertEqual("unchanged", self.preview(bundle)["outcome"])

    def test_faults_in_heat_change_nothing_and_hold_up_no_other_stack(self):
        ids = self.old(RACKS)
        self.heat.fault = Unavailable("cannot reach Heat")
        self.sync()
        self.assertEqual(ids, self.on_record())

        self.heat.fault, self.heat.unreadable = None, {"bad"}
        self.heat.has(PLAIN, {}, name="bad")
        other = {"a": self.boot("node2")}
        self.heat.has({"template": {"resources": 1}}, other, name="odd")
        self.sync()

        self.assertEqual(other, self.on_record("odd"))
