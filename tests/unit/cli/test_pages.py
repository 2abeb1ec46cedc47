"""`-f html`, with an engine and without."""

import json
import pathlib

from bayplan.client import Client
from bayplan.model.errors import Forbidden
from tests.unit.cli.running import CLOUD, SHOP
from tests.unit.cli.test_run_actions import CommandCase
from tests.unit.formats.test_html import hosts_on


class Pages(CommandCase):
    def fills(self, *words):
        page = self.bayplan(*map(str, words), "-f", "html")
        return [host["fill"] for host in hosts_on(page).values()]

    def test_a_plan_is_drawn_over_its_snapshot(self):
        fills = self.fills("plan", SHOP, "--snapshot", CLOUD)
        added = [after - before for (_, _, before, after, _), *_ in fills]
        self.assertEqual((6, 3 * 8 + 2 * 2), (len(added), sum(added)))

    def test_a_template_s_server_on_a_volume_adds_no_local_disk(self):
        def disk_added(**properties):
            server = {"flavor": "small", **properties}
            template = {
                "heat_template_version": "2021-04-16",
                "resources": {
                    "one": {"type": "OS::Nova::Server", "properties": server}
                },
            }
            file = self.file("stack.json", json.dumps(template))
            fills = self.fills("plan", file, "--snapshot", CLOUD)
            return sum(fill[-1][3] - fill[-1][2] for fill in fills)

        root = {"volume_id": "root", "boot_index": 0}
        self.assertLess(0, disk_added(image="debian"))
        self.assertEqual(0, disk_added(block_device_mapping_v2=[root]))

    def test_a_live_plan_has_no_fill_if_policy_hides_the_cloud(self):
        def forbid(*_):
            raise Forbidden("policy does not allow bayplan:get_snapshot")

        self.assertTrue(all(self.fills("plan", self.shop())))
        self.patch(Client, "get_snapshot", forbid)
        self.assertEqual({0}, set(map(len, self.fills("plan", self.shop()))))

    def test_a_snapshot_saved_as_html_is_a_page(self):
        file = pathlib.Path(self.folder, "cloud.html")
        self.bayplan("snapshot", "--snapshot", str(CLOUD), str(file))
        self.assertEqual(
            [["wiki", "stays", "small"]],
            hosts_on(file.read_text())["r1-h1"]["tags"],
        )
