"""Every RPC method, for every role, in its own project and in another."""

import pathlib
import threading

from bayplan.model import errors
from bayplan.service.rpc import policy
from tests.unit.formats.heat import stacks
from tests.unit.service.deployments.test_scaling import ScalingCase, shop
from tests.unit.service.story import ALPHA, FLAVOR, manifest

TENANTS = READER, MEMBER = "reader", "member"
OPERATORS = "admin", "service"
OPERATOR = OPERATORS[0]
MAY = {
    READER: (*TENANTS, *OPERATORS),
    MEMBER: (MEMBER, *OPERATORS),
    OPERATOR: OPERATORS,
}
IDS = "plan_id", "hold_id", "volume_id"
NO_SUCH_ID = "00000000-0000-4000-8000-000000000000"
STACK = {"template": stacks.hot(web=stacks.server("large"))}


def cases(plan, hold, orphan):
    """By method: the least role, and a call that is about alpha's things."""
    alpha = {"project": "alpha"}
    run, key = {"plan_id": plan}, {"key": True}

    def new(name):
        return alpha | {"manifest": manifest(name, image="one")}

    web = alpha | {"deployment": "shop", "group": "web", "count": 2}
    stack = key | {"stack_id": "s1"}
    boot = {"server": "s", "size": FLAVOR | {"name": "large"}, "hosts": []}
    return {
        "get_status": (READER, {}),
        "get_plan": (READER, run),
        "get_run": (READER, run),
        "get_hold": (READER, {"hold_id": hold}),
        "get_deployment": (READER, alpha | {"name": "shop"}),
        "list_plans": (READER, alpha),
        "list_holds": (READER, alpha),
        "list_deployments": (READER, alpha),
        "list_events": (READER, alpha),
        "list_orphans": (READER, alpha),
        "plan": (MEMBER, new("planned")),
        "plan_stack": (MEMBER, alpha | {"stack": STACK}),
        "reserve": (MEMBER, key | new("reserved")),
        "release": (MEMBER, key | {"hold_id": hold}),
        "apply": (MEMBER, key | new("applied")),
        "scale": (MEMBER, key | web),
        "purge_orphan": (MEMBER, key | alpha | {"volume_id": orphan}),
        "cancel": (MEMBER, key | run),
        "pause": (MEMBER, key | run),
        "resume": (MEMBER, key | run),
        "acknowledge_drain": (MEMBER, key | run | {"step": 1}),
        "rollback": (MEMBER, key | run),
        "apply_plan": (OPERATOR, key | run),
        "capacity": (OPERATOR, alpha | {"flavor": "large"}),
        "audit": (OPERATOR, {}),
        "drain": (OPERATOR, {"hosts": ["node0"]}),
        "maintain": (OPERATOR, {"hosts": ["node0"]}),
        "undrain": (OPERATOR, {"hosts": ["node0"]}),
        "repair": (OPERATOR, {}),
        "rebalance": (OPERATOR, {}),
        "get_host": (OPERATOR, {"name": "node0"}),
        "list_hosts": (OPERATOR, {}),
        "get_snapshot": (OPERATOR, alpha),
        "filter_hosts": (OPERATOR, alpha | boot),
        "reserve_stack": (
            OPERATOR,
            alpha | stack | {"name": "s", "stack": STACK},
        ),
        "end_stack": (OPERATOR, stack),
        "start_stack_server": (OPERATOR, {"stack_id": "s", "path": "a"}),
        "get_stack_moves": (OPERATOR, {"stack_id": "s"}),
    }


class TableTest(ScalingCase):
    def setUp(self):
        super().setUp()
        self.deploy(shop(disk=1, count=3))
        self.scale(by=-1)
        (orphan,) = self.client.list_orphans(ALPHA)
        plan = self.deploy(manifest("other", image="one"))
        hold = self.reserve(manifest("held"), ALPHA)["hold"]
        self.cases = cases(plan["id"], hold["id"], orphan["id"])

    def call(self, method, role, project, /, **changes):
        """Return the answer, or the error."""
        arguments = self.cases[method][1] | changes
        if "key" in arguments:
            arguments["key"] = method
        context = {"roles": [role] if role else [], "project_id": project}
        try:
            return self.client._call(context, method, **arguments)
        except errors.BayplanError as error:
            return error

    def state(self):
        sequence = self.client.get_status(ALPHA)["last_sequence"]
        return sequence, len(self.nova.calls)

    def test_each_method_that_is_served_has_a_rule_and_a_case(self):
        served = {
            name
            for endpoint in self.engine.endpoints
            for name in dir(type(endpoint))
            if hasattr(getattr(type(endpoint), name), "exposed")
        }
        ruled = {
            rule.name.removeprefix("bayplan:")
            for rule in policy.list_rules()
            if hasattr(rule, "operations")
        }
        self.assertEqual(served, ruled)
        self.assertEqual(served, set(self.cases))

    def test_too_low_a_role_is_forbidden_in_any_project(self):
        before = self.state()
        for method, (least, _) in self.cases.items():
            for role in {None, "stranger", *TENANTS} - set(MAY[least]):
                for project in "alpha", "beta", None:
                    error = self.call(method, role, project)
                    self.assertIsInstance(error, errors.Forbidden, method)
                    self.assertEqual(
                        f"bayplan:{method}", str(error).split()[-1]
                    )
        self.assertEqual(before, self.state())

    def test_members_reach_their_own_project_and_operators_any(self):
        for method, (least, _) in self.cases.items():
            for role in MAY[least]:
                for project in ["alpha", "beta"][: 1 + (role in OPERATORS)]:
                    answer = self.call(method, role, project)
                    # These are told only to those who may see the plan.
                    if "has no drain step" not in str(answer):
                        self.assertIsInstance(
                            answer, (dict, errors.Conflict), method
                        )

    def test_another_project_s_things_are_as_if_they_did_not_exist(self):
        before, tried = self.state(), set()
        for method, (least, arguments) in self.cases.items():
            for role in set(MAY[least]).intersection(TENANTS):
                if "project" in arguments:
                    told = self.call(method, role, "beta")
                    self.assertIsInstance(told, errors.Forbidden, method)
                    absent = self.call(method, role, "beta", project="none")
                    self.assertEqual(repr(absent), repr(told))
                    tried.add(method)
                for name in set(IDS).intersection(arguments):
                    self.assert_unknown(method, role, name, NO_SUCH_ID)
                    tried.add(method)
        self.assert_unknown("get_deployment", READER, "name", "absent")
        self.assert_unknown("scale", MEMBER, "deployment", "absent")
        self.assertEqual(before, self.state())
        spared = {m for m, case in self.cases.items() if case[0] in TENANTS}
        self.assertEqual({"get_status"}, spared - tried)

    def assert_unknown(self, method, role, name, absent):
        arguments = self.cases[method][1]
        own = {"project": None} if "project" in arguments else {}
        told = self.call(method, role, "beta", **own)
        self.assertIsInstance(told, errors.NotFound, method)
        like = self.call(method, role, "beta", **own, **{name: absent})
        self.assertEqual(str(like).replace(absent, arguments[name]), str(told))

    def test_lists_have_nothing_of_another_project_s(self):
        for method, (least, _) in self.cases.items():
            if method.startswith("list_") and least == READER:
                own, other = (
                    self.call(method, READER, project, project=None)["items"]
                    for project in ("alpha", "beta")
                )
                self.assertEqual((True, []), (bool(own), other), method)

    def test_a_project_s_name_opens_only_the_caller_s_own(self):
        namesake = ALPHA | {"project_id": "beta", "project_name": "alpha"}
        found = self.client.list_plans(namesake, project="alpha")
        self.assertEqual([], list(found))

    def test_a_domain_s_admin_is_no_operator(self):
        ask, admin = self.client.get_host, {"roles": ["admin"]}
        ask(admin | {"system_scope": "all"}, "node0")
        self.assertRaises(
            errors.Forbidden, ask, admin | {"domain_id": "d"}, "node0"
        )


class ReloadTest(ScalingCase):
    def setUp(self):
        super().setUp()
        self.file = pathlib.Path(self.folder, "policy.yaml")
        self.file.write_text('"bayplan:plan": "role:planner"')
        self.start(oslo_policy={"policy_file": str(self.file)})
        self.enforcer = self.engine.endpoints[0].enforcer

    def may(self, role):
        context = {"roles": [role], "project_id": "alpha"}
        try:
            policy.Caller(self.enforcer, context, str).require("plan")
        except errors.Forbidden:
            return False
        return True

    def reload(self, text):
        self.file.write_text(text)
        policy.reload(self.enforcer)

    def test_a_changed_file_counts_once_it_is_reloaded(self):
        self.file.write_text("")
        self.assertEqual(
            (True, False), (self.may("planner"), self.may(MEMBER))
        )
        policy.reload(self.enforcer)
        self.assertEqual(
            (False, True), (self.may("planner"), self.may(MEMBER))
        )

    def test_a_faulty_file_changes_nothing(self):
        for text in (
            "{not yaml",
            "- a list",
            '"bayplan:plan": 7',
            '"bayplan:plan": "role:member and"',
            '"bayplan:plan": "rule:undefined"',
            '"operator": "rule:bayplan:plan"',
        ):
            self.log.reset_output()
            self.reload(text)
            self.assertIn(
                "Keeping the policy as it was", self.log.output, text
            )
            self.assertTrue(self.may("planner"))

    def test_no_call_is_refused_while_the_rules_are_read(self):
        def reload():
            for _ in range(20):
                policy.reload(self.enforcer)

        reloading = threading.Thread(target=reload)
        reloading.start()
        self.addCleanup(reloading.join)
        while reloading.is_alive():
            self.assertTrue(self.may("planner"))
