"""A member's credential is kept encrypted, and only while it is needed."""

import contextlib
import functools
import sqlite3
from pathlib import Path
from unittest import mock

from cryptography.fernet import Fernet

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import (
    Busy,
    Conflict,
    DelegationRequired,
    InvalidInput,
    Unavailable,
)
from bayplan.openstack.api import SignInFailed
from bayplan.openstack.delegates import Delegates
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.state.snapshot import RegionState
from tests.unit.service.story import ADMIN, EngineTest, cloud_doc, manifest

SHOP, NEW = DeploymentKey("alpha", "shop"), DeploymentKey("alpha", "new")


class Keystone(Delegates):
    """Its connections are the arguments that they were made with."""

    def __init__(self):
        super().__init__(
            lambda project=None, delegation=None: (
                delegation.id if delegation else project
            )
        )
        # By credential or project: a token's user, project and roles.
        self.tokens = {None: ("bayplan", "service", ["admin"])}
        self.down, self.with_access_rules = False, set()

    def credential(self, key):
        self.lend(key, user="alice")
        return {"application_credential": {"id": key, "secret": "hush"}}

    def lend(self, key, user="bayplan", project="alpha", roles=("member",)):
        self.tokens[key] = user, project, roles
        return {"trust_id": key}

    def _keystone(self, connection):
        return Session(self, connection)


class Session:
    def __init__(self, keystone, key):
        self._keystone, self._key = keystone, key

    def _token(self):
        if self._key not in self._keystone.tokens:
            raise SignInFailed("rejected", 401)
        return self._keystone.tokens[self._key]

    def user(self):
        return self._token()[0]

    def project_id(self):
        return self._token()[1]

    def roles(self):
        return self._token()[2]

    def has_access_rules(self):
        return self._key in self._keystone.with_access_rules

    def send(self, method, path):
        if self._keystone.down:
            raise Unavailable("cannot reach Keystone")
        self._keystone.tokens.pop(path.rpartition("/")[2], None)


class DelegationsTest(EngineTest):
    def setUp(self):
        super().setUp()
        self.keystone, self.keys = Keystone(), [Fernet.generate_key().decode()]
        self.restart()

    def restart(self):
        recorded = [manifest(max=3) | {"project": "alpha"}]
        server = {"name": "db-0", "flavor": "large", "host": "node0"}
        server |= {"project": "alpha", "deployment": "shop"}
        doc = cloud_doc(deployments=recorded, servers=[server])
        self.start(doc, security={"encryption_keys": self.keys})
        self.kept = Delegations(self.engine.region, self.keystone)

    def act(self, offer, key=SHOP, changed=True, **more):
        answer = {"changed": changed}
        self.kept.acting(key, offer, lambda: answer, **more)
        self.kept.sweep()

    def refusal(self, offer):
        return str(self.assertRaises(InvalidInput, self.act, offer))

    def test_it_is_asked_for_once_and_kept_encrypted_over_a_restart(self):
        asked = self.assertRaises(DelegationRequired, self.act, {}).trust
        self.assertEqual(
            ("bayplan", [{"name": "member"}]),
            (asked["trustee_user_id"], asked["roles"]),
        )
        self.act(self.keystone.lend("first"))
        self.restart()
        self.act({})
        self.assertEqual("first", self.kept.of(SHOP).id)
        with contextlib.closing(
            sqlite3.connect(Path(self.folder, "db"))
        ) as db:
            ((stored,),) = db.execute("SELECT document FROM delegations")
        self.assertTrue(Fernet(self.keys[0]).decrypt(stored))

    def test_a_role_or_a_removal_needs_none(self):
        self.assertIn("has no role in project alpha", self.refusal(None))
        self.act(None, needed=False)
        self.keystone.lend("alpha", roles=["admin"])
        self.act(None)
        self.act(self.keystone.lend("needless"))
        self.assertNotIn("needless", self.keystone.tokens)

    def test_without_a_key_none_is_asked_for_or_kept(self):
        self.keys, self.region = [], "another"
        self.restart()
        for offer in {}, self.keystone.lend("first"):
            self.assertIn("[security] encryption_keys", self.refusal(offer))
        self.assertIsNone(self.kept.of(SHOP))

    def test_only_a_members_rights_in_that_project_are_taken(self):
        for words, token in {
            "another project": {"project": "beta"},
            "lacks the role member": {"roles": ["reader"]},
            "has the role admin": {"roles": ["Admin", "member"]},
            "impersonation": {"user": "alice"},
        }.items():
            self.assertIn(
                words, self.refusal(self.keystone.lend("t", **token))
            )
            self.assertIn("t", self.keystone.tokens)
        self.assertIn("rejects", self.refusal({"trust_id": "unknown"}))

    def test_it_is_replaced_only_once_it_has_stopped_working(self):
        self.act(self.keystone.lend("first"))
        self.act(self.keystone.lend("second"))
        self.assertEqual({None, "first"}, self.keystone.tokens.keys())
        self.keystone.lend("first", roles=[])
        self.assertRaises(DelegationRequired, self.act, {})
        self.act(self.keystone.lend("third"))
        self.assertEqual({None, "third"}, self.keystone.tokens.keys())

    def test_it_goes_if_its_call_fails_or_leaves_nothing(self):
        def fail():
            self.kept.sweep()
            self.assertIn("failed", self.keystone.tokens)
            raise Conflict("a plan is running")

        self.act(self.keystone.lend("unchanged"), changed=False)
        self.act(self.keystone.lend("empty"), NEW)
        offer = self.keystone.lend("failed")
        self.assertRaises(Conflict, self.kept.acting, SHOP, offer, fail)
        self.keystone.down = True
        self.assertRaises(Unavailable, self.kept.sweep)
        self.keystone.down = False
        self.kept.sweep()
        self.assertEqual({None}, self.keystone.tokens.keys())
        self.assertEqual({}, self.engine.store.delegations.load())

    def test_an_application_credential_is_forgotten_but_not_deleted(self):
        offer = self.keystone.credential("own")
        self.act(offer)
        self.assertEqual("alice", self.kept.of(SHOP).user)
        self.assertNotIn("hush", repr(self.kept.of(SHOP)))
        self.act(offer, NEW)
        self.assertIsNone(self.kept.of(NEW))
        self.assertIn("own", self.keystone.tokens)

    def test_one_with_access_rules_is_refused(self):
        self.keystone.with_access_rules.add("own")
        offer = self.keystone.credential("own")
        self.assertIn("has access rules", self.refusal(offer))

    def test_a_credential_is_rotated_only_while_nothing_is_under_way(self):
        old, new = map(self.keystone.credential, ("old", "new"))
        self.act(old)
        for under_way in "runs_of", "waiting":
            with mock.patch.object(RegionState, under_way):
                self.act(new)
        self.kept.acting(SHOP, {}, lambda: self.act(new) or {})
        self.assertEqual("old", self.kept.of(SHOP).id)
        self.act(new, changed=False)
        self.assertEqual("new", self.kept.of(SHOP).id)

    def test_one_that_replaces_a_dead_one_stays_though_nothing_changed(self):
        self.act(self.keystone.lend("first"))
        del self.keystone.tokens["first"]
        self.act(self.keystone.lend("second"), changed=False)
        self.assertEqual("second", self.kept.of(SHOP).id)

    def test_busy_is_never_the_answer_once_a_trust_is_stored(self):
        def error(offer):
            with contextlib.suppress(Busy):
                self.kept.acting(SHOP, offer, mock.Mock(side_effect=Busy("x")))

        self.assertRaises(Unavailable, error, self.keystone.lend("first"))
        error(self.keystone.lend("second"))
        self.kept.sweep()
        self.assertEqual({None}, self.keystone.tokens.keys())

    def test_what_cannot_ask_for_one_requires_one_that_works(self):
        self.assertRaises(InvalidInput, self.kept.require, SHOP)
        self.act(self.keystone.lend("first"))
        self.kept.require(SHOP)
        del self.keystone.tokens["first"]
        self.assertRaises(InvalidInput, self.kept.require, SHOP)

    def test_a_check_requires_one_unless_its_caller_could_give_one(self):
        require = mock.Mock(side_effect=InvalidInput("no role"))
        self.patch(Delegations, "require", require)
        more = {"project": "alpha", "check": True}
        for call, *words in (
            (self.client.apply, ADMIN, manifest()),
            (functools.partial(self.client.scale, by=1), ADMIN, "shop", "db"),
        ):
            error = self.assertRaises(InvalidInput, call, *words, **more)
            self.assertEqual("no role", str(error))
            self.assertIsNone(call(*words, delegation={}, **more)["run"])

    def test_a_malformed_one_is_refused_and_not_quoted(self):
        for offer in (
            "hush",
            {"trust_id": 1},
            {"trust_id": "t", "hush": 1},
            {"application_credential": {"secret": "hush"}},
        ):
            error = self.assertRaises(
                InvalidInput,
                self.client.apply,
                ADMIN,
                manifest(),
                delegation=offer,
            )
            self.assertRegex(str(error), "^delegation")
            self.assertNotIn("hush", str(error))
