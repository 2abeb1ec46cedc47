"""What goes with every request, and what comes before a change."""

from bayplan.executor.task import Interrupted
from bayplan.openstack.acting.site import Site
from bayplan.openstack.aggregates import NovaAggregates
from tests.unit.openstack.base import SourceTest


class GuardTest(SourceTest):
    def setUp(self):
        super().setUp()
        self.leads = lambda: True
        self.site = Site.of(lambda _: self.link, "alpha", self.guard)

    def guard(self):
        if not self.leads():
            raise Interrupted

    def change(self):
        self.site.nova.send("POST", "/os-aggregates", {})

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
