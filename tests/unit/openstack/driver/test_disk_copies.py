"""A restored backup has its original's marks, and is never taken for it."""

from bayplan.openstack.driver.reading.resource_listing import VOLUME_KEY
from tests.unit.executor.with_resources import FurnishedCase
from tests.unit.service.runs.test_runs import ABSENT, app


class CopyTest(FurnishedCase):
    def restore(self):
        original = next(iter(self.project_resources.volumes.values()))
        marks = dict(original["metadata"])
        return self.project_resources.add_volume(
            "default", size=5, metadata=marks
        )["id"]

    def test_it_is_neither_taken_nor_removed_with_the_storage(self):
        for of_orphan in False, True:
            self.start(app(1, disk=5))
            copy = None if of_orphan else self.restore()
            self.apply(app(0, disk=5))
            copy = copy or self.restore()
            self.assertEqual(["w-0"], self.orphans())

            self.apply(app(1, disk=5))
            self.assertEqual(self.before[2], self.disks())
            self.apply(ABSENT, remove_storage=True)

            self.assertEqual([copy], list(self.project_resources.volumes))

    def test_where_marks_have_no_uuid_the_older_is_the_original(self):
        self.start(app(1, disk=5))
        self.apply(ABSENT)
        (original,) = self.project_resources.volumes.values()
        del original["metadata"][VOLUME_KEY]
        copy = self.restore()

        self.apply(ABSENT, remove_storage=True)

        self.assertEqual([copy], list(self.project_resources.volumes))

    def test_one_that_is_attached_in_place_of_the_disk_becomes_the_disk(self):
        self.start(app(1, disk=5))
        copy = self.restore()
        self.project_resources.erase(self.disks()["w-0"][0])
        self.project_resources.attach(self.server("w-0"), copy)

        self.apply(app(1, disk=5, user_data="new"))

        self.assertEqual({"w-0": [copy]}, self.disks())
        self.apply(ABSENT, remove_storage=True)
        self.assertEqual([copy], list(self.project_resources.volumes))

    def test_a_lone_one_without_a_uuid_in_its_marks_is_not_the_disk(self):
        self.start(app(1, disk=5))
        copy = self.restore()
        del self.project_resources.volumes[copy]["metadata"][VOLUME_KEY]
        self.project_resources.erase(self.disks()["w-0"][0])

        self.apply(ABSENT, remove_storage=True)

        self.assertEqual([copy], list(self.project_resources.volumes))
