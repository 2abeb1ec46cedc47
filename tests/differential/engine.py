"""Asks an engine that has read Nova's configuration."""

import contextlib
import uuid

import fixtures

from bayplan.model.errors import InvalidInput, Unavailable
from tests.differential.cloud import HOSTS
from tests.differential.nova import host_of, state_of
from tests.functional.engine_process import Bus, EngineProcess
from tests.lab.base import OPERATOR, delete_queues
from tests.unit.service.story import eventually

_PATIENCE = 300


class Bayplan(fixtures.Fixture):
    def __init__(self, lab, nova_config):
        self._lab, self._nova_config = lab, nova_config

    def _setUp(self):
        lab, region = self._lab, f"test-{uuid.uuid4().hex[:8]}"
        folder = self.useFixture(fixtures.TempDir()).path
        self.addCleanup(delete_queues, lab, region)
        self.engine = self.useFixture(
            EngineProcess(
                DEFAULT={"transport_url": lab.transport_url, "region": region},
                database={"connection": f"sqlite:///{folder}/bayplan.db"},
                nova=lab.credentials(),
                planning={
                    "nova_config": ",".join(map(str, self._nova_config)),
                    "time_limit": 60,
                },
                events={"topics": f"{region}-events"},
            )
        )
        self.engine.start()
        self._client = self.useFixture(Bus(lab.transport_url)).client(region)

    def ask(self, method, *arguments, **options):
        """Return the plan. An obstacle is a refusal like any other."""

        def answer():
            # On a busy machine, Nova may be too slow to tell its limits.
            with contextlib.suppress(Unavailable):
                call = getattr(self._client, method)
                return call(OPERATOR, *arguments, **options)

        try:
            return eventually(answer, _PATIENCE, pause=1)
        except InvalidInput as error:
            refusal = {"message": str(error)}
            return {"outcome": "refused", "refusal": refusal, "steps": []}

    def carry_out(self, method, *arguments, **options):
        """Return the plan, and why Nova did not follow it, or None."""
        plan = self.ask(method, *arguments, key=uuid.uuid4().hex, **options)
        if not plan.get("run"):
            return plan, None

        def ended():
            run = self._client.get_run(OPERATOR, plan["id"])
            return run["ended"] and run

        run = eventually(ended, _PATIENCE, pause=0.25)
        errors = [step["error"] for step in run["steps"] if step["error"]]
        # A plan that leaves servers behind ends as failed, with no error.
        failed = run["failure"] and not plan.get("stranded")
        if errors or failed or run["replans"]:
            return (
                plan,
                f"{run['replans']} replans, {run['failure'] or errors}",
            )
        return plan, None

    def catch_up(self, nova, cloud):
        """Wait until the engine has heard of all that Nova has done."""

        def agrees():
            snapshot = self._client.get_snapshot(OPERATOR)
            known = {
                each["uuid"]: (each.get("host"), each.get("state", "active"))
                for each in snapshot.get("servers", ())
            }
            hosts = [self._client.get_host(OPERATOR, host) for host in HOSTS]
            return (
                known
                == {s["id"]: (host_of(s), state_of(s)) for s in nova.servers()}
                and {each["name"]: each["used"]["VCPU"] for each in hosts}
                == cloud.vcpus_used()
                and all(each["state"] == "up" for each in hosts)
            )

        eventually(agrees, pause=0.25)

    def sees(self, host, state):
        eventually(
            lambda: self._client.get_host(OPERATOR, host)["state"] == state
        )
