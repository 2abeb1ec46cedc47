"""What goes with every request, and what comes before a change."""

import uuid

from oslo_context import fixture
from oslo_context.context import RequestContext
from urllib3.exceptions import InsecureRequestWarning

from bayplan.executor.driver_api import Interrupted
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.openstack.driver.clients import ProjectClients
from tests.support import tls
from tests.unit.openstack.base import SourceTest


class GuardTest(SourceTest):
    def setUp(self):
        super().setUp()
        self.leads = lambda: True
        self.clients = ProjectClients.of(
            lambda _: self.link, "alpha", self.guard
        )

    def guard(self):
        if not self.leads():
            raise Interrupted

    def change(self):
        self.clients.nova.send("POST", "/os-aggregates", {})

    def test_a_deposed_engine_reads_but_changes_nothing(self):
        self.leads = lambda: False
        aggregates = NovaAggregates(self.link, self.guard)
        self.assertRaises(Interrupted, self.change)
        self.assertRaises(Interrupted, aggregates.create, "mine")
        self.assertEqual([], self.cloud.requests)
        self.assertEqual([], aggregates.read())

    def test_it_is_asked_after_signing_in_which_may_take_long(self):
        self.leads = lambda: not self.cloud.tokens
        self.assertRaises(Interrupted, self.change)
        self.assertEqual([], self.cloud.requests)

    def test_it_is_asked_again_when_a_token_has_to_be_renewed(self):
        self.change()
        self.cloud.tokens.clear()
        self.leads = lambda: not self.cloud.tokens
        self.assertRaises(Interrupted, self.change)
        self.assertEqual(1, len(self.cloud.requests))


class RequestIdTest(SourceTest):
    def sent(self, **ids):
        self.useFixture(fixture.ClearRequestContext())
        RequestContext(**ids)
        clients = ProjectClients.of(lambda _: self.link, "alpha")
        self.cloud.faults["/thing"] = 200, {}
        self.cloud.request_ids.clear()
        for api in (
            clients.nova,
            clients.neutron,
            clients.cinder,
            clients.placement,
            clients.glance,
        ):
            api.get("/thing")
            api.send("POST", "/thing", {})
        return self.cloud.request_ids

    def test_every_service_is_told_the_global_one_or_else_the_own(self):
        own, first = (f"req-{uuid.uuid4()}" for _ in range(2))
        self.assertEqual([own] * 10, self.sent(request_id=own))
        self.assertEqual(
            [first] * 10, self.sent(request_id=own, global_request_id=first)
        )

    def test_one_that_no_header_can_carry_breaks_nothing(self):
        self.assertEqual([None] * 10, self.sent(request_id="req-\u4e00"))


class TlsTest(SourceTest):
    def setUp(self):
        super().setUp()
        self.ca = self.useFixture(tls.Authority())
        door = tls.Terminator(self.cloud.url, self.ca.context("127.0.0.1"))
        self.door = self.useFixture(door)
        self.cloud.url = f"https://{door.address}"

    def read(self, **options):
        self.connect(nova=self.cloud.credentials() | options)
        return self.source.aggregates()

    def refusal(self, **options):
        error = self.assertRaises(Unavailable, self.read, **options)
        self.assertEqual(set(), self.cloud.tokens)
        return str(error)

    def test_a_certificate_needs_a_trusted_ca_and_the_right_name(self):
        other = self.useFixture(tls.Authority())
        for options in {}, {"cafile": other.path}:
            self.assertIn(
                "unable to get local issuer", self.refusal(**options)
            )
        good, self.door.context = (
            self.door.context,
            self.ca.context("192.0.2.1"),
        )
        self.assertIn("not valid for", self.refusal(cafile=self.ca.path))
        self.door.context = good
        self.assertEqual([], self.read(cafile=self.ca.path))

    def test_the_check_can_be_turned_off(self):
        with self.assertWarns(InsecureRequestWarning):
            self.assertEqual([], self.read(insecure=True))

    def test_a_file_that_is_absent_is_named_at_the_start(self):
        nova = self.cloud.credentials() | {"cafile": "absent.pem"}
        error = self.assertRaises(InvalidInput, self.connect, nova=nova)
        self.assertEqual("[nova] cafile: cannot read absent.pem", str(error))


class ForbiddenTest(SourceTest):
    def told(self, message):
        self.cloud.faults["/servers"] = (
            403,
            {"forbidden": {"message": message}},
        )
        nova = ProjectClients.of(lambda _: self.link, "alpha").nova
        return str(
            self.assertRaises(Unavailable, nova.send, "POST", "/servers", {})
        )

    def test_only_a_refusal_by_policy_blames_the_role(self):
        self.assertIn("admin role", self.told("Policy doesn't allow it."))
        self.assertNotIn("role", self.told("Maximum number of ports exceeded"))
