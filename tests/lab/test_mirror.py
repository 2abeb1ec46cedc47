"""The mirror of exclusive hosts on a real Nova, judged by Nova's filter."""

import json
import subprocess
import uuid

import fixtures
import testtools

from bayplan.formats import snapshot
from bayplan.model.errors import Unavailable
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.service.maintenance.aggregate_sync import AggregateSync
from tests.support import lab
from tests.unit import builders as b

HOST = "az3-r2-h2"

# Run by Nova's own Python, so that the lab's scheduler need not change.
ASK_THE_FILTER = """
import json, sys
from types import SimpleNamespace as Record
from nova.scheduler.filters import aggregate_multitenancy_isolation as module

metadata, projects = json.load(sys.stdin)
host = Record(aggregates=[Record(metadata=each) for each in metadata])
passes = module.AggregateMultiTenancyIsolation().host_passes
print(json.dumps([passes(host, Record(project_id=p)) for p in projects]))
"""


class MirrorTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.lab = self.useFixture(lab.Lab())
        self.nova = self.lab.admin.compute
        self.region = f"test-{uuid.uuid4().hex[:8]}"
        self.project = self.lab.alpha.current_project_id
        self.aggregates = NovaAggregates(self.lab.admin)
        self.addCleanup(self.delete_aggregates)

    def made(self):
        return [a for a in self.nova.aggregates() if self.region in a.name]

    def delete_aggregates(self):
        for aggregate in self.made():
            for host in aggregate.hosts:
                self.nova.remove_host_from_aggregate(aggregate, host)
            self.nova.delete_aggregate(aggregate)

    def reconcile(self, *hosts):
        """As a new engine would, with room held on these hosts."""
        manifest = b.manifest(b.rule("exclusive", "db"), db=b.group())
        slots = [b.slot("db", host) for host in hosts]
        hold = b.hold(manifest, *slots, project=self.project)
        fleet = {host: b.host() for host in (HOST, *hosts)}
        cloud = snapshot.read(b.snapshot(fleet, holds=[hold] if hosts else []))
        AggregateSync(self.region, self.aggregates, lambda: cloud).reconcile()

    def admitted(self, metadata, *projects):
        done = subprocess.run(
            [self.lab.bin / "python", "-c", ASK_THE_FILTER],
            input=json.dumps([metadata, projects]),
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.assertEqual(0, done.returncode, done.stderr)
        return json.loads(done.stdout)

    def test_a_held_host_is_kept_for_its_project_and_then_given_back(self):
        self.reconcile(HOST)
        self.reconcile(HOST)
        (aggregate,) = self.made()
        self.reconcile()

        self.assertEqual([], self.made())
        self.assertEqual([HOST], aggregate.hosts)
        projects = self.project, self.lab.beta.current_project_id
        self.assertEqual(
            [True, False], self.admitted([aggregate.metadata], *projects)
        )

    def test_what_a_failure_leaves_is_removed_and_a_namesake_is_not(self):
        theirs = self.nova.create_aggregate(
            name=f"bayplan:{self.region}:{self.project}"
        )
        error = self.assertRaises(Unavailable, self.reconcile, "no-such-host")
        self.assertIn("no-such-host", str(error))
        self.assertEqual(2, len(self.made()))

        self.reconcile()
        self.assertEqual([theirs.id], [each.id for each in self.made()])
