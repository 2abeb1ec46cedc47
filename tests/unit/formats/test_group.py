import json

import testtools

from bayplan.formats import group, loading, manifest
from bayplan.model.deployment import (
    HealthCheck,
    OnFailure,
    Override,
    Probe,
    RunState,
)
from bayplan.model.errors import InvalidInput
from tests.unit.formats.test_manifest import read, shop

TYPED = b"""
name: shop
on_failure: Pause
groups:
  db:
    count: 3
    flavor: large
    metadata: {version: 1.10, backup: no, note: ""}
    tags: [prod, 2026, prod]
    networks: [front, back, front]
    state: running
    servers:
      "02": {state: Stopped}
      0: {adopt: old-db}
    health: {probe: HTTP, path: /up, watch: "30"}
    user_data: |
      #cloud-config
      password: hunter2
"""


class Reading(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.shop = read(loading.load_bytes(TYPED, "f"))
        self.db = self.shop.groups["db"]

    def test_metadata_and_tags_stay_as_they_were_typed(self):
        self.assertEqual(
            (("backup", "no"), ("note", ""), ("version", "1.10")),
            self.db.metadata,
        )
        self.assertEqual(("2026", "prod"), self.db.tags)

    def test_a_network_named_twice_is_two_interfaces(self):
        self.assertEqual(("front", "back", "front"), self.db.networks)

    def test_one_server_may_differ_from_its_group(self):
        self.assertEqual(
            (Override(0, adopt="old-db"), Override(2, RunState.STOPPED)),
            self.db.servers,
        )
        self.assertIs(RunState.STARTED, self.db.state)

    def test_http_is_on_port_80_unless_told(self):
        expected = HealthCheck(Probe.HTTP, 80, "/up", watch=30)
        self.assertEqual(expected, self.db.health)

    def test_what_to_do_on_a_failure(self):
        self.assertIs(OnFailure.PAUSE, self.shop.on_failure)

    def test_user_data_is_written_only_for_apply(self):
        self.assertNotIn("hunter2", json.dumps(manifest.write(self.shop)))
        self.assertNotIn("hunter2", repr(self.shop))
        sent = read(manifest.write_to_apply(self.shop))
        self.assertEqual(self.shop, sent)
        self.assertEqual(
            {self.db.user_data_sha256: "#cloud-config\npassword: hunter2\n"},
            sent.user_data,
        )

    def test_user_data_may_be_as_large_as_nova_takes(self):
        largest = "é" * (group.MAX_USER_DATA // 2)
        found = read(shop(user_data=largest))
        self.assertEqual([largest], list(found.user_data.values()))


class Refusing(testtools.TestCase):
    def check(self, *cases):
        for settings, expected in cases:
            error = self.assertRaises(InvalidInput, read, shop(**settings))
            self.assertIn(expected, str(error))
            self.assertNotIn("hunter2", str(error))

    def test_what_nova_would_refuse_halfway(self):
        self.check(
            ({"metadata": {"a/b": "c"}}, "metadata.a/b: Nova allows only"),
            ({"metadata": {"a": "b" * 256}}, "Nova's limit of 255"),
            ({"metadata": {"a": "\ud800"}}, "half of a surrogate pair"),
            ({"metadata": {"a": 1, "A": 2}}, "cannot tell this key from 'a'"),
            ({"metadata": dict.fromkeys(range(121), "")}, "the limit is 120"),
            ({"tags": "a,b"}, "no ',' or '/'"),
            ({"tags": "a" * 61}, "Nova's limit of 60"),
            ({"tags": list(range(51))}, "the limit is 49"),
        )

    def test_bayplans_own_marks(self):
        self.check(
            ({"metadata": {"Bayplan:server": "a/b-0"}}, "Bayplan's own"),
            ({"tags": "bayplan:x"}, "Bayplan's own"),
        )

    def test_user_data_without_showing_it(self):
        self.check(
            ({"user_data": "hunter2" * 8000}, "limit of 49,149 bytes"),
            ({"user_data": {"hunter2": 1}}, "start it with 'user_data: |'"),
            ({"user_data": "hunter2\ud800"}, "half of a surrogate pair"),
        )

    def test_settings_that_would_have_no_effect(self):
        self.check(
            ({"volume_gb": 10}, "volume_gb: needs boot_from_volume"),
            ({"health": {"port": 22}}, "health.port: needs probe: tcp"),
            ({"health": {"probe": "tcp"}}, "port: is required by a tcp"),
            ({"health": {"path": "/"}}, "path: needs probe: http"),
        )

    def test_a_probe_cannot_be_aimed_elsewhere(self):
        for path in ("http://other/", "@other/", "/a b", "/\r\nHost: other"):
            health = {"probe": "http", "path": path}
            self.check(({"health": health}, "expected a path such as"))
        self.check(({"health": {"host": "other"}}, "host: unknown key"))

    def test_servers(self):
        twice = {0: {"adopt": "a"}, 1: {"adopt": "a"}}
        self.check(
            ({"servers": twice}, "servers: lists 2, but count is 1"),
            ({"servers": twice, "count": 2}, "1.adopt: db-0 adopts 'a' too"),
            ({"servers": {"db-0": {}}}, "expected a whole number"),
            ({"servers": {0: {}, "00": {}}}, "duplicate key"),
            ({"state": "off"}, "not one of started, stopped, detached"),
        )

    def test_an_index_that_makes_an_id_too_long(self):
        doc = shop(servers={10**8: {}}) | {"name": "a" * 245}
        error = self.assertRaises(InvalidInput, read, doc)
        self.assertIn("groups.db: makes server ids over 255", str(error))
