"""The API makes a trust when the engine asks, and clients see none of it."""

from unittest import mock

from keystoneauth1 import exceptions

from bayplan.api import delegation
from bayplan.model.errors import Busy, DelegationRequired
from bayplan.service.deployments.delegations import Delegations
from tests.unit.api.story import ApiCase, shop

APPLY = "POST /v1/deployments"
OWN = {"application_credential": {"id": "own", "secret": "hush"}}


class DelegationTest(ApiCase):
    def setUp(self):
        super().setUp()
        self.offers, self.failure = [], None
        self.keystone = mock.Mock()
        self.keystone.post.return_value.json = lambda: {"trust": {"id": "t"}}
        self.patch(delegation, "_keystone", lambda conf, token: self.keystone)
        self.patch(Delegations, "acting", self.acting)
        self.start_api()

    def acting(self, key, offer, act, needed=True):
        self.offers.append(offer)
        if not offer:
            raise DelegationRequired("no role", {"project_id": key.project})
        if self.failure:
            raise self.failure
        return act()

    def test_the_call_is_repeated_with_a_trust_from_the_caller(self):
        self.deploy()
        self.assertEqual([{}, {"trust_id": "t"}], self.offers)
        self.assertEqual(
            {"project_id": "alpha", "trustor_user_id": "member-user"},
            self.keystone.post.call_args.kwargs["json"]["trust"],
        )
        self.keystone.delete.assert_not_called()

    def test_a_trust_that_the_engine_never_took_is_deleted(self):
        self.failure = Busy("too many calls")
        self.error(429, "busy", APPLY, {"manifest": shop()})
        self.keystone.delete.assert_called_once_with("/OS-TRUST/trusts/t")

    def test_a_token_that_gets_no_trust_gives_a_credential_instead(self):
        self.keystone.post.side_effect = exceptions.Forbidden
        body = {"manifest": shop()}
        self.error(403, "delegation_required", APPLY, body)
        trust = {"delegation": {"trust_id": "another's"}}
        self.error(400, "invalid_input", APPLY, body | trust)
        answer = self.ask(202, APPLY, body | {"delegation": OWN})
        self.assertEqual([{}, OWN], self.offers)
        self.assertNotIn("hush", answer.text)
