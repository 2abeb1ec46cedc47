import json
import pathlib
import threading
from unittest import mock

import oslo_messaging
from hypothesis import given
from hypothesis import strategies as st

from bayplan import client
from bayplan.formats import snapshot
from bayplan.model import errors
from bayplan.planner import planning
from bayplan.service import embedded
from bayplan.service.engine import Engine
from bayplan.service.rpc import paging, policy
from bayplan.service.rpc.endpoints.moves import MoveEndpoint
from bayplan.service.rpc.endpoints.orphans import OrphanEndpoint
from bayplan.service.rpc.endpoints.plans import PlanEndpoint
from bayplan.service.rpc.endpoints.region import RegionEndpoint
from bayplan.service.rpc.endpoints.runs import RunEndpoint
from bayplan.service.rpc.endpoints.stacks import StackEndpoint
from bayplan.tracker.static import StaticSource
from tests.unit.service import story
from tests.unit.service.story import ADMIN, ALPHA, BETA, cloud_doc, manifest

METHODS = sorted(
    name
    for endpoint in (
        PlanEndpoint,
        RegionEndpoint,
        MoveEndpoint,
        OrphanEndpoint,
        RunEndpoint,
        StackEndpoint,
    )
    for name, method in vars(endpoint).items()
    if hasattr(method, "exposed")
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


class RpcTest(story.EngineTest):
    def call(self, context, method, /, **arguments):
        """As a caller with oslo.messaging alone would."""
        target = oslo_messaging.Target(
            exchange="bayplan", topic=f"bayplan.{self.region}", version="1.0"
        )
        rpc = oslo_messaging.get_rpc_client(self.embedded.transport, target)
        return rpc.call(context, method, **arguments)

    def failure(self, context, method, /, **arguments):
        return self.assertRaises(
            oslo_messaging.RemoteError, self.call, context, method, **arguments
        )


class SurfaceTest(RpcTest):
    def test_each_method_has_a_rule_and_a_place_in_the_client(self):
        rules = {
            r.name for r in policy.list_rules() if hasattr(r, "operations")
        }
        self.assertEqual({f"bayplan:{name}" for name in METHODS}, rules)
        offered = sorted(n for n in vars(client.Client) if n[0] != "_")
        self.assertEqual(METHODS, offered)

    def test_nothing_else_can_be_called(self):
        self.start()
        for name in "identify", "conf", "region", "_cloud", "__init__":
            self.assertEqual(
                "NoSuchMethod", self.failure(ADMIN, name).exc_type
            )

    def test_answers_have_the_keys_that_the_client_declares(self):
        self.start()
        decision, ask = self.reserve(), self.client
        for kind, answer in {
            client.Plan: ask.plan(ADMIN, manifest()),
            client.Decision: decision | {"run": None},
            client.Audit: ask.audit(ADMIN),
            client.PlanSummary: next(ask.list_plans(ADMIN)),
            client.Hold: self.hold(decision),
            client.Host: ask.get_host(ADMIN, "node0"),
            client.Deployment: next(ask.list_deployments(ADMIN)),
            client.ShownDeployment: ask.get_deployment(
                ADMIN, "shop", project="alpha"
            ),
            client.Event: next(ask.list_events(ADMIN)),
            client.Status: ask.get_status(ADMIN),
        }.items():
            self.assertEqual(
                set(kind.__annotations__),
                {*answer, *kind.__optional_keys__},
            )

    def test_a_wrong_argument_is_named(self):
        self.start()
        good = {"manifest": manifest(), "key": "k"}
        for wrong, words in (
            ({"key": None}, "key: this argument is required"),
            ({"key": "k "}, "key: expected"),
            ({"key": "k" * 256}, "key: expected"),
            ({"key": "\ud800"}, "key: expected"),
            ({"ttl": True}, "ttl: expected"),
            ({"ttl": float("nan")}, "ttl: expected"),
            ({"ttl": 10**400}, "ttl: at most"),
            ({"time_limit": 121}, "time_limit: at most 120"),
            ({"manifest": "shop.yaml"}, "manifest: expected"),
            ({"manifest": manifest(flavor="lrage")}, "did you mean 'large'"),
            ({"projet": "alpha"}, "did you mean 'project'"),
            ({"context": {}}, "unknown argument"),
        ):
            error = self.failure(ADMIN, "reserve", **good | wrong)
            self.assertEqual("InvalidInput", error.exc_type)
            self.assertIn(words, error.value)
        self.assertEqual([], self.history())

    def test_no_json_at_all_makes_a_fault(self):
        self.start()
        needed = {"manifest": manifest(), "key": "k", "name": "n"}
        needed |= {"hold_id": "h", "plan_id": "p", "flavor": "large"}
        takes = {
            "reserve": "manifest key project ttl time_limit",
            "release": "hold_id key",
            "capacity": "flavor zones boot_from_volume project",
            "get_plan": "plan_id",
            "get_host": "name",
            "get_snapshot": "project marker",
            "list_plans": "project deployment marker limit",
            "list_holds": "project deployment marker limit",
            "list_hosts": "marker limit",
            "list_events": "project after marker limit",
        }

        @given(JSON, st.sampled_from(["roles", "project_id", "user_id"]))
        def try_everywhere(value, field):
            calls = [(ADMIN | {field: value}, "list_plans", {})]
            for method, names in takes.items():
                good = {n: needed[n] for n in names.split() if n in needed}
                calls += [
                    (ADMIN, method, good | {n: value}) for n in names.split()
                ]
            for context, method, arguments in calls:
                (endpoint,) = (
                    e for e in self.engine.endpoints if hasattr(e, method)
                )
                try:
                    getattr(endpoint, method)(context, **arguments)
                except oslo_messaging.ExpectedException as expected:
                    kind = expected.exc_info[0]
                    faults = errors.BayplanError, errors.Unavailable
                    self.assertNotIn(kind, faults, self.log.output)

        try_everywhere()

    def test_a_fault_is_logged_and_its_details_stay_in_the_engine(self):
        self.start()
        context = ALPHA | {"request_id": "req-1"}
        for fault in KeyError("node0"), errors.UnsafePlan("node0 is full"):
            with mock.patch.object(planning, "plan", side_effect=fault):
                error = self.failure(context, "plan", manifest=manifest())
            self.assertIn("req-1", error.value)
            self.assertNotIn("node0", str(error))
            self.assertNotIn("Traceback", str(error))
        self.assertIn("node0 is full", self.log.output)

    def test_errors_are_clean_also_where_oslo_rebuilds_them(self):
        self.start()
        transport = oslo_messaging.get_rpc_transport(
            self.embedded.conf, allowed_remote_exmods=[errors.__name__]
        )
        self.addCleanup(transport.cleanup)
        for ask in self.client, client.Client(transport, self.region):
            error = self.assertRaises(
                errors.NotFound, ask.get_hold, ADMIN, "x"
            )
            self.assertEqual("no hold 'x'", str(error))

    def test_silence_is_unavailable(self):
        self.start()
        lost = client.Client(self.embedded.transport, "Nowhere", timeout=0.05)
        for _ in range(2):
            error = self.assertRaises(
                errors.Unavailable, lost.get_status, ADMIN
            )
            self.assertIn("Nowhere", str(error))

    def test_lists_come_whole_and_in_order_whatever_the_page(self):
        self.start(cloud_doc(hosts=5))
        plans = [self.reserve(manifest(f"d{n}"))["id"] for n in range(5)]
        listed = [plan["id"] for plan in self.client.list_plans(ADMIN)]
        self.assertEqual(plans[::-1], listed)
        # Orphans need a cloud with volumes, and are paged in their own tests.
        lists = {m for m in METHODS if m.startswith("list_")}
        for method in sorted(lists - {"list_orphans"}):
            whole = list(getattr(self.client, method)(ADMIN))
            self.assertEqual(10 if method == "list_events" else 5, len(whole))
            first = self.call(ADMIN, method, limit=2)
            rest = self.call(ADMIN, method, marker=first["next"])
            self.assertEqual(
                (whole[:2], whole[2:]), (first["items"], rest["items"])
            )
            with mock.patch.object(paging, "MAX_BYTES", 1):
                self.assertEqual(whole[:1], self.call(ADMIN, method)["items"])
                self.assertEqual(
                    whole, list(getattr(self.client, method)(ADMIN))
                )

    def test_it_waits_for_a_first_sync_that_fails_at_first(self):
        self.start()
        self.engine.stop()
        cloud, cloud_is_up = snapshot.read(cloud_doc()), threading.Event()
        real = StaticSource.services

        def services(source):
            if not cloud_is_up.is_set():
                raise errors.Unavailable("nova.internal is down")
            return real(source)

        self.patch(StaticSource, "services", services)
        tracker = embedded.snapshot_tracker(cloud)
        engine = Engine(self.embedded.conf, tracker, cloud)
        engine.start()
        self.addCleanup(engine.stop)
        story.eventually(lambda: tracker.status()["failed_syncs"])
        self.assertFalse(self.client.get_status(ALPHA)["ready"])
        for context, told in (ADMIN, True), (ALPHA, False):
            error = self.assertRaises(
                errors.Unavailable, self.client.plan, context, manifest()
            )
            self.assertEqual(told, "nova.internal" in str(error))
        cloud_is_up.set()
        story.eventually(lambda: self.client.get_status(ALPHA)["ready"])


class AccessTest(RpcTest):
    def allowed(self, context):
        def forbidden(method):
            # Policy comes first, so the wrong argument is not seen.
            return self.failure(context, method, x=1).exc_type == "Forbidden"

        return {method for method in METHODS if not forbidden(method)}

    def test_what_each_role_may_call(self):
        self.start()
        hidden = {"capacity", "get_host", "list_hosts", "get_snapshot"}
        hidden |= {"reserve_stack", "end_stack", "filter_hosts"}
        hidden |= {"get_stack_moves", "start_stack_server"}
        hidden |= {"undrain", "maintain"}
        hidden |= {"drain", "repair", "rebalance", "audit", "apply_plan"}
        member = set(METHODS) - hidden
        for roles, methods in (
            (["admin"], set(METHODS)),
            (["service"], set(METHODS)),
            (["member"], member),
            (
                ["reader"],
                {m for m in member if m.startswith(("get_", "list_"))},
            ),
            ([], set()),
        ):
            self.assertEqual(methods, self.allowed(ALPHA | {"roles": roles}))
        for nobody in {}, {"roles": ["member"]}, {"is_admin": True}:
            self.assertEqual(set(), self.allowed(nobody))

    def test_a_policy_file_overrides_the_defaults(self):
        path = pathlib.Path(self.folder, "policy.yaml")
        path.write_text('"bayplan:reserve": "role:admin"')
        self.start(oslo_policy={"policy_file": str(path)})
        self.assertRaises(errors.Forbidden, self.reserve, context=ALPHA)
        self.assertEqual("planned", self.reserve()["outcome"])

    def test_another_projects_things_do_not_exist(self):
        self.start()
        decision, ask = self.reserve(), self.client
        hold = decision["hold"]["id"]
        self.assertRaises(errors.NotFound, ask.get_plan, BETA, decision["id"])
        self.assertRaises(errors.NotFound, ask.get_hold, BETA, hold)
        self.assertRaises(errors.NotFound, ask.release, BETA, hold, key="k")
        self.assertRaises(errors.NotFound, ask.get_deployment, BETA, "shop")
        self.assertRaises(
            errors.Forbidden, self.reserve, context=BETA, project="alpha"
        )
        for method in "plans", "holds", "deployments", "events":
            listing = getattr(ask, f"list_{method}")
            self.assertNotEqual([], list(listing(ALPHA)))
            self.assertEqual([], list(listing(BETA)))
            self.assertEqual([], list(listing(ADMIN, project="beta")))
            others = listing(BETA, project="alpha")
            self.assertRaises(errors.Forbidden, list, others)

    def test_a_tenant_learns_no_host_rack_or_project(self):
        self.start()
        self.reserve(manifest("theirs", 2, "exclusive"), BETA)
        wish = manifest(count=2, rule="anti-affinity", level="rack")
        decision = self.reserve(wish, ALPHA, "once")
        self.boot("node3", "shop/db-0")
        ask, hold = self.client, decision["hold"]["id"]
        seen = [
            decision,
            self.reserve(wish, ALPHA, "once"),
            self.reserve(manifest("big", 9), ALPHA),
            ask.plan(ALPHA, manifest("more")),
            ask.get_plan(ALPHA, decision["id"]),
            ask.get_hold(ALPHA, hold),
            ask.get_deployment(ALPHA, "shop"),
            ask.get_status(ALPHA),
            *ask.list_holds(ALPHA),
            *ask.list_deployments(ALPHA),
            ask.release(ALPHA, hold, key="back"),
            *ask.list_events(ALPHA),
        ]
        self.assertNotRegex(json.dumps(seen), "node|cabinet|beta|theirs")

    def test_an_operator_names_a_project_as_keystone_does(self):
        self.start()
        for endpoint in self.engine.endpoints:
            endpoint.default_project = None
        self.patch(self.engine.tracker, "project", {"Alpha": "alpha"}.get)
        self.assertEqual("alpha", self.reserve(project="Alpha")["project"])
        unscoped = self.embedded.context
        self.assertRaises(errors.InvalidInput, self.reserve, context=unscoped)
