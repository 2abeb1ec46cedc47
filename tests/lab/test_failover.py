"""A standby goes on with a plan on real Nova."""

import json
import subprocess

from tests.functional.engine_process import EngineProcess
from tests.lab.applying import ABSENT, ApplyCase
from tests.lab.preflight import RelayedCase
from tests.lab.test_apply import shop
from tests.unit.service.story import eventually


class FailoverTest(ApplyCase):
    def test_a_plan_outlives_a_frozen_leader_and_then_a_dead_one(self):
        heir = self.useFixture(EngineProcess(**self.engine.sections))
        heir.stand_by()
        manifest = shop(count=4, update={"max_in_flight": 1})
        program = self.engine.command("bayplan")[0]
        self.apply(manifest)
        originals = set(self.facts("id"))
        manifest["groups"]["db"]["user_data"] = "2"
        waiting = subprocess.Popen(
            [program, *self.words("apply", self.write(manifest))],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.addCleanup(waiting.kill)

        def made():
            found = {(s.id,) for s in self.alpha.compute.servers()}
            return len(found - originals)

        eventually(made)
        self.engine.freeze()
        heir.wait_for("in epoch 2")
        self.engine.thaw()
        self.engine.wait_for("Standing by", times=2)
        eventually(lambda: made() >= 3)
        heir.kill()
        self.engine.wait_for("in epoch 3")

        run = json.loads(waiting.communicate(timeout=180)[0])["run"]
        self.assertEqual(("completed", 0), (run["status"], waiting.returncode))
        eventually(lambda: len(list(self.alpha.compute.servers())) == 4)
        self.assertEqual([("ACTIVE",)] * 4, self.facts("status"))
        self.assertEqual(4, made())
        self.apply(ABSENT)
        self.assert_nothing_is_left()


class LateBootTest(RelayedCase):
    def test_a_boot_that_comes_after_its_step_has_ended_is_removed(self):
        timeouts = [504]

        def time_out_once(method, path):
            booting = method == "POST" and path.endswith("/servers")
            return timeouts.pop() if booting and timeouts else None

        self.relay.before = time_out_once
        self.apply(shop(count=1))
        (original,) = self.servers().values()
        as_bayplan = self.lab.admin.connect_as_project({"id": self.project})
        self.addCleanup(as_bayplan.close)

        def copy(cloud):
            return cloud.compute.create_server(
                name=original.name,
                flavor_id=self.nova.find_flavor("small").id,
                image_id=original.image.id,
                networks="none",
                metadata=original.metadata,
                tags=original.tags,
            ).id

        tenants_own, duplicate = copy(self.alpha), copy(as_bayplan)
        self.engine.wait_for(f"Deleting {duplicate}, a late duplicate")
        eventually(
            lambda: (
                {s.id for s in self.alpha.compute.servers()}
                == {original.id, tenants_own}
            )
        )
