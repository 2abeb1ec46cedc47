import pathlib

from bayplan.model import errors
from tests.unit.service import story
from tests.unit.service.story import ADMIN, ALPHA, cloud_doc, manifest


class CapacityTest(story.EngineTest):
    def test_holds_and_the_projects_quota_count(self):
        self.start(cloud_doc(quotas={"beta": {"VCPU": 8}}))
        self.reserve(manifest(count=2))
        for question, count, limits in (
            ({"flavor": "large"}, 6, ["VCPU"]),
            ({"flavor": "large", "zones": ["az2"]}, 0, []),
            ({"flavor": "large", "project": "beta"}, 2, ["quota"]),
            ({"manifest": manifest(count=3)}, 2, ["VCPU"]),
        ):
            answer = self.client.capacity(ADMIN, **question)
            self.assertEqual(
                (count, count, limits),
                (answer["at_least"], answer["at_most"], answer["limits"]),
            )

    def test_an_operator_learns_which_hosts_to_add(self):
        self.start()
        for question in (
            {"flavor": "large", "want": 9},
            {"manifest": manifest(count=3), "want": 3},
        ):
            (change,) = self.client.capacity(ADMIN, **question)["fix"][
                "changes"
            ]
            self.assertEqual(1, change["hosts"])

    def test_an_image_that_is_not_there_is_not_ignored(self):
        self.start()
        error = self.assertRaises(
            errors.InvalidInput,
            self.client.capacity,
            ADMIN,
            flavor="large",
            image="none",
        )
        self.assertEqual("image: no image 'none'", str(error))

    def test_it_asks_one_question(self):
        self.start()
        for question in (
            {},
            {"flavor": "large", "manifest": manifest()},
            {"zones": ["az1"], "manifest": manifest()},
            {"image": "debian", "manifest": manifest()},
            {"flavor": "large", "zones": "az1"},
        ):
            self.assertRaises(
                errors.InvalidInput, self.client.capacity, ADMIN, **question
            )

    def test_a_member_who_is_let_in_sees_no_funnel(self):
        path = pathlib.Path(self.folder, "policy.yaml")
        path.write_text('"bayplan:capacity": "rule:project_member"')
        self.start(oslo_policy={"policy_file": str(path)})
        answer = self.client.capacity(ALPHA, flavor="large", want=20)
        self.assertEqual((None, None), (answer["advice"], answer["fix"]))
        self.assertEqual((8, []), (answer["at_most"], answer["funnels"]))
