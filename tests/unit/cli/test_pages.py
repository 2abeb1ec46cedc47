"""`-f html`, with an engine and without."""

import pathlib

from bayplan.client import Client
from bayplan.model.errors import Forbidden
from tests.unit.cli.running import CLOUD, SHOP
from tests.unit.cli.test_steering import CommandCase
from tests.unit.formats.test_html import hosts_on


class Pages(CommandCase):
    def fills(self, *words):
        page = self.bayplan(*map(str, words), "-f", "html")
        return [host["fill"] for host in hosts_on(page).values()]

    def test_a_plan_is_drawn_over_its_snapshot(self):
        fills = self.fills("plan", SHOP, "--snapshot", CLOUD)
        added = [after - before for (_, _, before, after, _), *_ in fills]
        self.assertEqual((6, 3 * 8 + 2 * 2), (len(added), sum(added)))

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
