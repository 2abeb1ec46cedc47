"""Whatever Nova is slow at, a cancel is prompt and the next plan succeeds."""

from testtools import content

from tests.unit.openstack.driver.test_waits import SOON, SlowCase
from tests.unit.service.runs.test_runs import ABSENT, app

ON_VOLUME = app(1, boot_from_volume=True)
DETACHED = app(1, boot_from_volume=True, state="detached")
# The task that stalls, and the manifests that are applied. The last stalls.
STALLS = {
    "build": ("spawning", app(1), app(2)),
    "replacement": ("spawning", app(1), app(1, user_data="2")),
    "stop": ("os-stop", app(1), app(1, user_data="2")),
    "start": ("os-start", app(1, state="stopped"), app(1)),
    "rebuild": ("rebuild", app(1), app(1, image="two")),
    "resize": ("resize", app(1), app(1, flavor="c3")),
    "confirmation": ("confirmResize", app(1), app(1, flavor="c3")),
    "scale-in": ("deleting", app(2), app(1)),
    "removal": ("deleting", app(1), ABSENT),
    "detaching": ("deleting", ON_VOLUME, DETACHED),
    "return": ("spawning", ON_VOLUME, DETACHED, ON_VOLUME),
}


class CancellingTest(SlowCase):
    def cancelled_plans(self):
        """Cancel each stalled plan, and yield its old and new manifests."""
        for name, (task, *earlier, new) in STALLS.items():
            self.addDetail("stalled", content.text_content(name))
            rig = self.start()
            for manifest in earlier:
                self.assert_ends("completed", rig.apply(manifest))
            self.volumes = set(self.nova.volumes)
            self.nova.stalled.add(task)
            rig.begin(new)
            self.script((60, self.cancel))
            self.assert_ends("cancelled", rig.finish())
            self.assertLess(self.seconds(), 60 + SOON)
            yield earlier[-1], new

    def assert_reaches(self, manifest):
        self.nova.catch_up()
        self.rig.notice()
        if run := self.rig.apply(manifest):
            self.assert_ends("completed", run)
        self.assertFalse(self.rig.begin(manifest)["changed"])
        self.assertEqual(self.volumes, self.nova.volumes)

    def test_the_next_apply_goes_on(self):
        for _, new in self.cancelled_plans():
            self.assert_reaches(new)

    def test_or_goes_back(self):
        for old, _ in self.cancelled_plans():
            self.assert_reaches(old)

    def test_a_forced_removal_waits_for_none_of_it(self):
        for _ in self.cancelled_plans():
            self.nova.stalled.discard("deleting")

            if run := self.rig.apply(ABSENT, force=True):
                self.assert_ends("completed", run)

            self.assertLess(self.seconds(), 60 + 2 * SOON)
            self.assertEqual({}, self.nova.machines)
