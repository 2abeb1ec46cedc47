import hashlib
import json

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import dumping, loading, manifest
from bayplan.model.deployment import Group, Percent, Strategy, UpdatePolicy
from bayplan.model.errors import InvalidInput
from bayplan.model.rule import Rule, RuleType
from tests.unit.formats import strategies


def shop(*rules, **db):
    groups = {"db": {"flavor": "large", **db}, "web": {"flavor": "small"}}
    return {"version": 1, "name": "shop", "groups": groups, "rules": rules}


def rule(kind="affinity", members=("db",), **settings):
    return {"type": kind, "members": members, **settings}


def read(doc):
    return manifest.read(doc, "p")


class Reading(testtools.TestCase):
    def test_the_least_that_can_be_said(self):
        found = read({"name": "shop", "groups": {"db": {"flavor": "large"}}})
        self.assertEqual({"db": Group("db", "large", count=1)}, found.groups)
        self.assertEqual(("p", "shop"), found.key)

    def test_absent_needs_no_groups(self):
        found = read({"name": "shop", "state": "Absent"})
        self.assertTrue(found.absent)
        self.assertEqual({"servers": [], "rules": []}, manifest.expand(found))

    def test_numbers_however_they_are_written(self):
        for count in (10, 10.0, "10", " +10 ", "10.0", "010", "1e1", "1_0"):
            found = read(shop(count=count)).groups["db"].count
            self.assertEqual((int, 10), (type(found), found))

    def test_flags_however_they_are_written(self):
        for meaning, words in {
            True: (True, "true", "Yes", "ON", 1),
            False: (False, "False", "no", "off", "0", None),
        }.items():
            for word in words:
                group = read(shop(protected=word)).groups["db"]
                self.assertIs(meaning, group.protected)

    def test_rule_types_however_they_are_written(self):
        for kind, words in {
            RuleType.ANTI_AFFINITY: (
                "ANTI_AFFINITY",
                "Anti affinity",
                "antiAffinity",
                "diversity",
            ),
            RuleType.QUORUM: ("quorum-diversity", "Quorum_Diversity"),
            RuleType.EXCLUSIVE: ("exclusivity", " exclusive "),
        }.items():
            for word in words:
                self.assertIs(kind, read(shop(rule(word))).rules[0].type)

    def test_a_lone_word_is_a_list_and_a_repeat_is_dropped(self):
        found = read(
            shop(
                rule(members="db", level="Rack", name="r"),
                zones=["a", 2, "a"],
                depends_on="web",
            )
        )
        expected = Rule("r", RuleType.AFFINITY, ("db",), "rack")
        self.assertEqual((expected,), found.rules)
        self.assertEqual(("a", "2"), found.groups["db"].zones)
        self.assertEqual(("web",), found.groups["db"].depends_on)

    def test_update_policy(self):
        update = {"strategy": "Delete_First", "max_in_flight": "25%"}
        self.assertEqual(
            UpdatePolicy(Strategy.DELETE_FIRST, max_in_flight=Percent(25)),
            read(shop(update=update)).groups["db"].update,
        )

    def test_user_data_is_kept_as_its_digest(self):
        written = manifest.write(read(shop(user_data="hunter2")))
        self.assertEqual(
            hashlib.sha256(b"hunter2").hexdigest(),
            written["groups"]["db"]["user_data_sha256"],
        )
        self.assertNotIn("hunter2", json.dumps(written))

    def test_anchors_may_be_kept_under_x(self):
        text = (
            b"x-a: &a {flavor: f}\nname: s\ngroups: {db: {<<: *a, count: 0}}"
        )
        found = read(loading.load_bytes(text, "f"))
        self.assertEqual({"db": Group("db", "f", count=0)}, found.groups)

    def test_a_name_may_be_in_any_script(self):
        name = "東京 \N{MAN}\N{ZERO WIDTH JOINER}\N{WRENCH}"
        self.assertEqual(name, read(shop() | {"name": name}).name)

    def test_an_unnamed_rule_is_named_by_what_it_says(self):
        doc = shop(
            rule(),
            rule(),
            rule("apart", ["web", "db"], level="rack", soft=True),
            rule("quorum", name="db-host-affinity-2"),
        )
        self.assertEqual(
            [
                "db-host-affinity",
                "db-host-affinity-3",
                "db+web-rack-soft-apart",
                "db-host-affinity-2",
            ],
            [each.name for each in read(doc).rules],
        )

    def test_ten_thousand_of_everything(self):
        names = [f"g{n}" for n in range(10_000)]
        doc = {
            "name": "big",
            "groups": {
                name: {"flavor": "f", "depends_on": names[at + 1 : at + 2]}
                for at, name in enumerate(names)
            },
            "rules": [rule(members=[name]) for name in names],
        }
        data = "".join(dumping.as_yaml(doc)).encode()
        found = read(loading.load_bytes(data, "f", loading.MANIFEST_LIMITS))
        self.assertEqual(
            (10_000, 10_000), (len(found.groups), len(found.rules))
        )

    @hypothesis.given(strategies.deployments())
    def test_what_is_written_reads_back(self, deployment):
        doc = manifest.write(deployment)
        for dump in (dumping.as_json, dumping.as_yaml):
            saved = loading.load_bytes("".join(dump(doc)).encode(), "f")
            found = manifest.read(saved, deployment.project)
            self.assertEqual(deployment, found)


class Refusing(testtools.TestCase):
    def check(self, *cases):
        for doc, expected in cases:
            error = self.assertRaises(InvalidInput, read, doc)
            self.assertIn(expected, str(error))

    def test_other_documents(self):
        self.check(
            (None, "manifest: the document is empty"),
            ([], "expected keys with values, found a list"),
            ({"heat_template_version": "rocky"}, "is a Heat template"),
            ({"AWSTemplateFormatVersion": "x"}, "is a Heat template"),
            ({"hosts": {}}, "this is a snapshot"),
            (shop() | {"version": 2}, "version: this release reads version 1"),
            (shop() | {"defaults": {}}, "anchors under a key starting x-"),
        )

    def test_groups(self):
        self.check(
            ({"name": "a"}, "groups: needs a group"),
            (shop(flavor=None), "groups.db.flavor: is required"),
            (shop(flavour="a"), "flavour: unknown key; did you mean 'flavor'"),
            (shop(zones=[False]), "zones[0]: expected a name, found false"),
            (shop(flavor=1.1), "put it in quotes"),
            (shop(depends_on="wbe"), "no group 'wbe'; did you mean 'web'?"),
            (shop(depends_on="db"), "depends_on: makes a cycle: db -> db"),
            (shop(user_data="a", user_data_sha256="0" * 64), "give this or"),
            (shop(update={"max_in_flight": "0%"}), "must be from 1 to 100"),
        )

    def test_counts(self):
        wrong = -1, 1.5, True, None, "x", "1,000", "1.000", "1e999", 10**5000
        for count in (*wrong, float("nan"), float("inf"), 10_001):
            self.check((shop(count=count), "groups.db.count: "))
        self.check((shop(count=10_000), "10,001 servers; the limit is 10,000"))

    def test_names(self):
        self.check(
            (shop() | {"name": "a/b"}, "name: cannot contain '/'"),
            (shop() | {"name": " "}, "name: a name cannot be empty"),
            (shop() | {"name": "a\x1b[2J"}, r"'a\x1b[2J' has a control"),
            (shop() | {"name": "a\ud800"}, "half of a surrogate pair"),
            (shop() | {"name": "a" * 256}, "limit of 255 characters"),
            (shop() | {"name": "a" * 250}, "makes server ids over 255"),
            (shop() | {"groups": {1: {"flavor": "f"}, "1": {}}}, "duplicate"),
        )

    def test_rules(self):
        self.check(
            (shop(rule("afinity")), "did you mean 'affinity'?"),
            (shop(rule(members=[])), "rules[0].members: needs at least one"),
            (shop(rule(members="bd")), "rules[0].members: no group 'bd'"),
            (shop(rule("apart", ["db", "db"])), "at least two groups"),
            (shop(rule("quorum", max=1)), "max: is for anti-affinity rules"),
            (shop(rule(max_skew=1)), "max_skew: is for spread rules"),
            (shop(rule("anti-affinity", max=0)), "max: must be from 1"),
            (shop(rule(name="a"), rule(name="a")), "rules[1].name: another"),
            (shop(*[rule()] * 10_001), "10,001 entries; the limit is 10,000"),
            (shop(*[rule()] * 201, count=5000), "limit of 1,000,000 servers"),
        )

    def test_a_document_that_contains_itself(self):
        doc = shop()
        doc["groups"]["db"]["update"] = doc
        self.check((doc, "groups.db.update.version: unknown key"))

    @hypothesis.given(strategies.deployments(), st.data())
    def test_junk_is_refused_or_makes_a_sound_manifest(self, deployment, data):
        doc = data.draw(strategies.damaged(manifest.write(deployment)))
        try:
            found = read(doc)
        except InvalidInput as error:
            self.assertTrue(str(error).isprintable())
        else:
            self.assertEqual(found, read(manifest.write(found)))
