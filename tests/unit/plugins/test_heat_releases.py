"""The plug-in inside Heats whose internals differ."""

import importlib
import sys
import types
from unittest import mock

import fixtures
from oslo_config import cfg

from bayplan import plugins
from bayplan.model.errors import BayplanError, Busy
from bayplan.plugins import connection
from tests.unit.plugins.story import Hosts
from tests.unit.plugins.test_heat import PLAIN, RULED, a_stack
from tests.unit.service.heat.test_stacks import StackCase, server, template
from tests.unit.service.story import ADMIN

PLUG_IN = "bayplan.plugins.heat"
TOO_MANY = template(**{name: server() for name in "abcdefghi"})


class Invalid(Exception):
    def __init__(self, message):
        super().__init__(message)


class Server:
    def _scheduler_hints(self, given):
        return given

    def validate(self):
        return None


def heat_22():
    """Return a new Stack class, with what the plug-in uses of Heat 22's."""

    class Stack:
        def __init__(
            self,
            bundle,
            action="CREATE",
            status="IN_PROGRESS",
            convergence=True,
            current_traversal="",
            owner_id=None,
            tenant_id="alpha",
        ):
            vars(self).update(vars(a_stack(bundle, f"{action}_{status}")))
            self.convergence, self.owner_id = convergence, owner_id
            self.context = types.SimpleNamespace(roles=["member"])
            self.begun = False

        def converge_stack(
            self, template, action="UPDATE", new_stack=None, pre_converge=None
        ):
            self.current_traversal += "+"
            if pre_converge:
                pre_converge()
            self.begun = True

        def state_set(self, action, status, reason):
            self.action, self.status, self.reason = action, status, reason
            return True

        def timeout_secs(self):
            return 60

        def path_in_stack(self):
            return [(None, self.name)]

        def root_stack_id(self):
            return self.id

    return Stack


class ReleaseTest(StackCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.patch(cfg, "CONF", cfg.ConfigOpts())
        self.patch(
            connection.EngineConnection, "_connected", lambda _: self.client
        )

    def load(self, stack_class):
        """Start a Heat that has this class. Return the plug-in's types."""

        class StackUpdate:
            def __init__(self, existing_stack, new_stack):
                self.existing_stack, self.new_stack = existing_stack, new_stack

            def preview(self):
                return "previewed"

        class CheckResource:
            def __init__(self, rpc_client, input_data):
                self._rpc_client, self.input_data = rpc_client, input_data

            def check(
                self, cnxt, resource_id, resource_data, is_update, rsrc, stack
            ):
                return "checked"

        class WorkerClient(list):
            def check_resource(
                self, ctxt, resource_id, data, is_update, converge
            ):
                self.append((resource_id, data, is_update, converge))

        self.update, self.queue = StackUpdate, WorkerClient()
        self.checker = CheckResource(self.queue, {"port": "id"})
        rows = mock.Mock()
        rows.get_all_by_root_owner_id.return_value = []
        rows.get_all_active_by_stack.return_value = {}
        status = types.SimpleNamespace
        members = {
            "common.exception": {"StackValidationFailed": Invalid},
            "engine.api": {"format_stack_preview": lambda _: "previewed"},
            "engine.check_resource": {"CheckResource": CheckResource},
            "engine.constraints": {"Range": mock.Mock()},
            "engine.environment": {"Environment": mock.Mock()},
            "engine.properties": {"Schema": mock.Mock()},
            "engine.resources.aws.ec2.instance": {"Instance": Server},
            "engine.resources.openstack.nova.server": {"Server": Server},
            "engine.stack": {"Stack": stack_class},
            "engine.support": {
                "SupportStatus": lambda _, message: status(message=message)
            },
            "engine.sync_point": {"serialize_input_data": sorted},
            "engine.template": {"Template": mock.Mock()},
            "engine.update": {"StackUpdate": StackUpdate},
            "objects.resource": {"Resource": rows},
            "objects.stack": {"Stack": rows},
            "rpc.worker_client": {"WorkerClient": WorkerClient},
        }
        self.heat = Hosts("heat")
        modules = {"heat": self.heat}
        for path, values in members.items():
            module, name = self.heat, "heat"
            for part in path.split("."):
                name = f"{name}.{part}"
                module = modules[name] = getattr(module, part)
            vars(module).update(values)
        with (
            mock.patch.dict(sys.modules, modules),
            mock.patch.dict(vars(plugins)),
        ):
            for name in [n for n in sys.modules if n.startswith(PLUG_IN)]:
                del sys.modules[name]
            plug_in = importlib.import_module(PLUG_IN)
            return plug_in.resource_mapping()

    def holds(self):
        return len(list(self.client.list_holds(ADMIN)))

    def assert_plans(self, stack_class, **more):
        self.load(stack_class)
        stack, too_big = stack_class(RULED), stack_class(TOO_MANY)

        too_big.converge_stack(too_big.t, "CREATE", **more)
        self.assertEqual(("FAILED", False), (too_big.status, too_big.begun))
        self.assertIn("The stack does not fit.", too_big.reason)

        stack.converge_stack(stack.t, "CREATE", **more)
        self.assertEqual((1, True), (self.holds(), stack.begun))

        stack.state_set("CREATE", "COMPLETE", "", **more)
        self.assertEqual(0, self.holds())

    def test_a_server_that_must_wait_goes_back_to_heats_queue(self):
        server_class = self.load(stack_class := heat_22())["OS::Nova::Server"]
        self.useFixture(fixtures.MonkeyPatch("time.sleep", lambda _: None))
        one = server_class()
        one.name, one.action, one.converge = "a", "INIT", False
        one.properties, one.resource_id = {"availability_zone": None}, "uuid"

        def check(*answers):
            asked = mock.Mock(side_effect=answers)
            self.patch(self.client, "start_stack_server", asked)
            return self.checker.check({}, 7, {}, True, one, stack_class(PLAIN))

        wait, go = {"started": False}, {"started": True}
        self.assertEqual([None] * 2, [check(wait, go), check(*[wait] * 3)])
        self.assertEqual([(7, ["port"], True, False)] * 2, self.queue)
        for answers in [go], [Busy("later")] * 3, [BayplanError("no method")]:
            self.assertEqual("checked", check(*answers))

        one.properties["availability_zone"] = "az1:host"
        self.assertEqual("checked", check(go, go))
        told = self.client.start_stack_server.call_args
        self.assertEqual({"server": "uuid"}, told.kwargs)

    def test_heat_22_is_planned(self):
        self.assert_plans(heat_22())

    def test_so_is_one_whose_functions_have_gained_arguments(self):
        class Stack(old := heat_22()):
            def converge_stack(
                self, template, action, new_stack=None, pre_converge=None, *, x
            ):
                old.converge_stack(self, template, action, None, pre_converge)

            def state_set(self, action, status, reason, x=None):
                return old.state_set(self, action, status, reason)

        self.assert_plans(Stack, x=1)

    def test_an_unknown_one_is_left_alone_and_refuses_only_rules(self):
        stack_class = heat_22()
        stack_class.converge_stack = own = lambda self, template, action: None

        kinds = self.load(stack_class)

        cause = "Stack.converge_stack lacks new_stack, pre_converge"
        rule = kinds["OS::Bayplan::Rule"]()
        for text in (self.log.output, rule.support_status.message):
            self.assertIn(cause, text)
        self.assertIs(own, stack_class.converge_stack)
        self.assertIn(cause, rule.validate())
        one = kinds["OS::Nova::Server"]()
        one.properties = {"metadata": {"role": "db"}}
        self.assertIsNone(one.validate())
        one.properties = {"metadata": {"bayplan:rules": "edge"}}
        self.assertIn(cause, one.validate())

    def test_a_preview_is_refused_only_if_the_real_call_would_be(self):
        self.load(stack_class := heat_22())
        create = self.heat.engine.api.format_stack_preview

        def update(**kind):
            old = stack_class(PLAIN, **kind)
            return self.update(old, stack_class(TOO_MANY)).preview()

        self.assertEqual("previewed", create(stack_class(RULED)))
        self.assertRaises(Invalid, create, stack_class(TOO_MANY))
        self.assertRaises(Invalid, update)
        self.assertEqual("previewed", update(owner_id="parent"))
        self.assertEqual("previewed", update(convergence=False))
        self.assertEqual(0, self.holds())
