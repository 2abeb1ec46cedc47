"""What the stories of addresses, disks and balancers are told with."""

from bayplan.service.deployments.apply import ApplyRequest
from tests.unit.service.runs.test_runs import RunCase

V4, V6 = "192.0.2.0/28", "2001:db8::/64"


def on(addresses, name="net"):
    return [{"name": name, "addresses": addresses}]


class FurnishedCase(RunCase):
    def start(self, manifest=None, hosts=None, cidrs=(V4,), **sections):
        super().start(None, hosts, **sections)
        self.project_resources = self.nova.project_resources
        self.project_resources.add_network("net", *cidrs)
        if manifest:
            self.apply(manifest)
        self.before = self.everything()
        return self.rig

    def apply(self, manifest, status="completed", **options):
        run = self.rig.apply(manifest, **options)
        self.assertIsNotNone(run, self.rig.answer["refusal"])
        self.assert_ends(status, run)
        if status == "completed":
            again = self.rig.apply_manager.check(
                ApplyRequest(self.rig.request(manifest))
            )
            self.assertEqual("unchanged", again["outcome"], again["steps"])
        return run

    def refusal(self, manifest, **options):
        calls = len(self.nova.calls)
        refusal = self.rig.begin(manifest, **options)["refusal"]
        self.assertEqual(calls, len(self.nova.calls))
        return refusal["message"]

    def server(self, name):
        (machine,) = self.nova.of(f"app/{name}")
        return machine

    def addresses(self):
        return {
            m.name: self.project_resources.addresses(m.id)
            for m in self.nova.machines.values()
        }

    def disks(self):
        return {
            m.name: [
                volume["id"]
                for volume in self.project_resources.volumes_of(m.id)
            ]
            for m in self.nova.machines.values()
        }

    def orphans(self):
        volumes = self.rig.driver.volumes("default")
        return sorted(v.owner.name for v in volumes if v.orphan)

    def everything(self):
        return self.nova.summary(), self.addresses(), self.disks()
