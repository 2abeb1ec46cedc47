"""bayplan-engine, acting on a fake Nova that starts as its snapshot_file."""

import sys

from bayplan.cmd import engine as command
from bayplan.formats import loading, snapshot
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.openstack.driver.job import StepLimits
from bayplan.service.engine import Engine
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support.fake_nova import FakeNova


def over_a_fake_nova(conf):
    cloud = snapshot.read(loading.load_file(conf.snapshot_file))
    nova = FakeNova(cloud, instant=True)
    nova.bad_images.add("bad")
    driver = OpenStackDriver(nova.clients, StepLimits(60, 0))

    def build(follows, **term):
        tracker = Tracker(nova, TopologyRules({}, None, None))
        return Engine(conf, tracker, driver=driver, follows=follows, **term)

    return build


if __name__ == "__main__":
    command._over_snapshot = over_a_fake_nova
    sys.exit(command.main())
