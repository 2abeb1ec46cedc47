"""Reading what a deployment's servers have now."""

from tests.unit.executor.with_resources import FurnishedCase
from tests.unit.service.runs.test_runs import app


class DetailsTest(FurnishedCase):
    def details(self, *keys):
        keys = keys or list(self.nova.machines)
        return self.rig.driver.details("default", keys)

    def test_it_has_what_was_attached_by_hand(self):
        self.start(app(1, networks=["net"], tags=["blue"]))
        web = self.server("w-0")
        (port,) = self.project_resources.ports_of(web.id)
        port["security_groups"].append("open")
        floating = self.project_resources.add_floating_ip(port)
        volume = self.project_resources.add_volume(
            "default", availability_zone="z1"
        )
        self.project_resources.attach(web, volume["id"])
        web.doomed.add(volume["id"])

        found = self.details()[web.id]

        self.assertEqual("one", found.image)
        self.assertEqual(web.metadata, found.metadata)
        self.assertIn("blue", found.tags)
        self.assertEqual(
            [("net", ("default", "open"), (floating["floating_ip_address"],))],
            [
                (each.network, each.security_groups, each.floating_ips)
                for each in found.ports
            ],
        )
        self.assertEqual(
            [(volume["id"], True, False, "z1")],
            [
                (each.id, each.delete_on_termination, each.root, each.zone)
                for each in found.volumes
            ],
        )

    def test_a_root_volume_is_told_from_the_others(self):
        self.start(app(1, boot_from_volume=True))
        (found,) = self.details().values()
        self.assertEqual([True], [each.root for each in found.volumes])

    def test_a_server_that_is_gone_is_left_out(self):
        self.start(app(1))
        self.assertEqual({}, self.details("gone"))

    def test_more_servers_take_no_more_requests(self):
        self.start(app(4, networks=["net"]))
        paths, get = [], self.nova.get
        self.nova.get = lambda project, path, query: (
            paths.append(path) or get(project, path, query)
        )
        self.details(self.server("w-0").id)
        for_one = len(paths)
        self.assertEqual(4, len(self.details()))
        self.assertEqual(2 * for_one, len(paths))
