"""The manual's example of a whole application, from first apply to last."""

import re

import yaml

from bayplan.executor.haproxy import refresh
from tests.lab.applying import ABSENT, ApplyCase
from tests.support import paths
from tests.unit.service.story import eventually

EXAMPLE = paths.ROOT / "doc" / "examples" / "application.yaml"


class ApplicationTest(ApplyCase):
    def setUp(self):
        super().setUp()
        self.cinder = self.alpha.block_storage
        self.addCleanup(self.remove_volumes)
        self.shop = yaml.safe_load(EXAMPLE.read_text())
        # No guest runs in the lab, so there is nothing to wait for.
        self.shop["balancers"]["front"]["settle"] = 0
        self.web, self.db = (self.shop["groups"][n] for n in ("web", "db"))
        self.network(self.alpha, "192.0.2.0/26", "shop")

    def remove_volumes(self):
        for volume in self.cinder.volumes():
            self.cinder.delete_volume(volume)
            self.cinder.wait_for_delete(volume, interval=0.2)

    def member_resources(self, group):
        """By server: its addresses and volumes, as Nova has them."""
        return {
            name: (
                [each["addr"] for each in server.addresses["shop"]],
                [volume.id for volume in server.attached_volumes],
            )
            for name, server in self.servers().items()
            if name.startswith(group)
        }

    def assert_balanced(self, count):
        text = refresh.assemble(self.servers()["front-0"].metadata).decode()
        members = [own[0] for own, _ in self.member_resources("web").values()]
        self.assertEqual(count, len(members))
        self.assertCountEqual(members, re.findall(r"([\d.]+):8080", text))

    def test_it_is_applied_scaled_rolled_replaced_undone_and_removed(self):
        self.apply(self.shop)
        db, front = self.member_resources("db"), self.servers()["front-0"].id
        self.assertEqual(
            [(["192.0.2.10"], 1), (["192.0.2.11"], 1), (["192.0.2.12"], 1)],
            [(addresses, len(volumes)) for addresses, volumes in db.values()],
        )
        self.assert_balanced(2)
        outputs = self.run_command("show", "shop")["outputs"]
        self.assertEqual(
            ("db-1.lab.test.", self.member_resources("front")["front-0"][0]),
            (
                outputs["servers"]["shop/db-1"]["dns_name"],
                outputs["balancers"]["front"]["addresses"],
            ),
        )
        ports = self.alpha.network.ports(project_id=self.project)
        self.assertEqual(
            [["production", "shop"]] * 6, [sorted(p.tags) for p in ports]
        )

        self.run_command("scale", "shop", "web", "+1")
        self.web["image"] = "image-b"
        self.apply(self.shop)
        self.assert_balanced(3)
        image = self.alpha.image.find_image("image-b").id
        rolled = [n for n, s in self.servers().items() if s.image.id == image]
        self.assertEqual(["web-0", "web-1", "web-2"], rolled)
        self.assertEqual(front, self.servers()["front-0"].id)

        original = self.servers()["db-1"].id
        self.db["disk"]["size_gb"] = 3
        self.apply(self.shop, "--recreate", "db-1")
        self.assertNotEqual(original, self.servers()["db-1"].id)
        self.assertEqual(db, self.member_resources("db"))

        before = self.facts("id", "status")
        never = {"probe": "tcp", "port": 9, "timeout": 1}
        self.db |= {"user_data": "broken", "health": never}
        run = self.apply(self.shop, status=4)["run"]
        self.assertEqual(
            ("rolled-back", []), (run["status"], run["not_undone"])
        )
        self.assertEqual(before, self.facts("id", "status"))
        self.assertEqual(db, self.member_resources("db"))

        self.apply(ABSENT)
        self.assert_nothing_is_left()
        kept = sorted(volume for _, (volume,) in db.values())
        self.assertEqual(
            [(uuid, 3, "available", True) for uuid in kept],
            sorted(
                (v.id, v.size, v.status, "tag:shop" in v.metadata)
                for v in self.cinder.volumes()
            ),
        )
        orphans = self.run_command("orphan", "list")
        self.assertEqual(kept, sorted(each["id"] for each in orphans))
        self.run_command("orphan", "purge", kept[0])
        self.apply(ABSENT, "--remove-storage")
        eventually(lambda: not list(self.cinder.volumes()))
