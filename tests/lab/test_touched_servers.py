"""Servers that were changed or copied by hand are safe with apply."""

from tests.lab.applying import ABSENT
from tests.lab.by_hand import ByHandCase
from tests.unit.service.story import eventually


class TouchedCase(ByHandCase):
    def becomes(self, server, status):
        def reached():
            now = self.nova.get_server(server.id)
            return (now.status, now.task_state) == (status, None)

        eventually(reached, 60)

    def boot(self, name, **more):
        server = self.alpha.compute.create_server(
            name=name,
            flavor_id="tiny",
            image_id=self.alpha.image.find_image("image-a").id,
            networks=[{"uuid": self.front}],
            **more,
        )
        self.becomes(server, "ACTIVE")
        return server

    def resize(self, server, flavor):
        self.nova.resize_server(server, flavor)
        self.becomes(server, "VERIFY_RESIZE")
        self.nova.confirm_server_resize(server)
        self.becomes(server, "ACTIVE")

    def drift(self, doc):
        return {
            (each["id"].partition("/")[2], each["name"]): each["way"]
            for each in doc["drift"]
        }


class ScopeTest(TouchedCase):
    def test_a_scale_leaves_a_resized_server_and_one_in_error_alone(self):
        old = self.boot("old-db")
        manifest = self.shop(servers={0: {"adopt": old.id}})
        usual = self.shop()["groups"]["db"]
        manifest["groups"] |= {
            "log": usual | {"boot_from_volume": True},
            "worker": usual | {"min": 1, "max": 3},
        }
        self.apply(manifest)
        self.resize(old, "large")
        log = self.servers()["log-0"]
        self.nova.reset_server_state(log, "error")
        worker = self.servers()["worker-0"]
        self.nova.migrate_server(worker)
        self.becomes(worker, "VERIFY_RESIZE")
        before = self.facts("id", "status")

        plan = self.run_command("scale", "shop", "worker", "+1")

        self.assertEqual(before, self.facts("id", "status")[:-1])
        self.assertEqual(
            {
                ("db-0", "flavor"): "nothing",
                ("log-0", "state"): "nothing",
                ("worker-0", "state"): "nothing",
            },
            self.drift(plan),
        )

        manifest["groups"]["worker"]["count"] = 2
        self.apply(manifest)

        # Nova refuses this once the migration has been confirmed.
        self.nova.revert_server_resize(worker)
        self.becomes(worker, "ACTIVE")
        self.assertEqual(
            [(key, "ACTIVE") for key, _ in before],
            self.facts("id", "status")[:-1],
        )
        refusal = self.apply(ABSENT, status=1)["refusal"]
        self.assertEqual("protected", refusal["code"])


class CopyTest(TouchedCase):
    def test_a_restored_copy_is_reported_and_costs_no_server(self):
        self.apply(self.shop(2))
        originals = list(self.servers().values())
        copies = {
            self.boot(f"{s.name}-copy", metadata=s.metadata, tags=s.tags).id
            for s in originals
        }
        self.nova.stop_server(originals[0])
        self.becomes(originals[0], "SHUTOFF")

        plan = self.apply(self.shop(2))

        self.assertEqual([("ACTIVE",)] * 4, self.facts("status"))
        self.assertEqual(copies, {c["uuid"] for c in plan["claimants"]})

        words = self.words("plan", self.write(self.shop(1)))[:-2]
        victim = originals[1]
        self.assertRegex(
            self.bayplan(*words).stdout,
            f"db-1 +{victim.id} +{victim.compute_host}",
        )

        self.apply(ABSENT)
        self.assertEqual(copies, {key for (key,) in self.facts("id")})


class DriftTest(TouchedCase):
    def test_it_is_listed_and_put_right_where_that_loses_nothing(self):
        manifest = self.shop(
            2, metadata={"role": "db"}, security_groups=["default"]
        )
        self.apply(manifest)
        rebuilt, edited = self.servers().values()
        other = self.alpha.image.find_image("image-b").id
        self.alpha.compute.rebuild_server(rebuilt, image=other)
        self.becomes(rebuilt, "ACTIVE")
        self.nova.set_server_metadata(edited, role="web")
        self.alpha.compute.remove_security_group_from_server(edited, "default")
        drift = {
            ("db-0", "image"): "nothing",
            ("db-1", "metadata"): "in-place",
            ("db-1", "security_groups"): "in-place",
        }

        shown = self.run_command("show", "shop")
        self.assertEqual("drifted", shown["health"])
        self.assertEqual(drift.keys(), self.drift(shown).keys())
        self.assertEqual(drift, self.drift(self.apply(manifest)))

        plan = self.apply(manifest)
        self.assertEqual(["db-0"], [d["recreate"] for d in plan["drift"]])
        self.assertEqual(other, self.servers()["db-0"].image.id)
        self.assertEqual([(rebuilt.id,), (edited.id,)], self.facts("id"))
