"""The quick form of tests/fuzz: each reader, given a few spoilt samples."""

import contextlib

import fixtures
import testtools
from hypothesis import given, note
from hypothesis import strategies as st

from tests.fuzz import checks, mutation
from tests.fuzz.targets import TARGETS


class ReadersTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())

    def fuzz(self, name):
        target = TARGETS[name]
        mutator = mutation.Mutator(target.samples)
        for sample in target.samples:
            target.read(sample)

        @given(st.randoms(use_true_random=True))
        def spoil(rng):
            data = mutator.mutate(rng.choice(target.samples), rng)
            note(data)
            with contextlib.suppress(checks.Refused):
                target.read(data)

        @given(st.binary())
        def invent(data):
            with contextlib.suppress(checks.Refused):
                target.read(data)

        spoil()
        invent()

    def test_manifests(self):
        self.fuzz("manifest")

    def test_snapshots(self):
        self.fuzz("snapshot")

    def test_a_manifest_and_its_snapshot_together(self):
        self.fuzz("both")

    def test_saved_plans(self):
        self.fuzz("saved-plan")

    def test_templates(self):
        self.fuzz("template")

    def test_templates_with_their_files_and_inputs(self):
        self.fuzz("bundle")

    def test_environments(self):
        self.fuzz("environment")

    def test_rules_files(self):
        self.fuzz("rules")

    def test_topology_files(self):
        self.fuzz("topology")

    def test_notifications(self):
        self.fuzz("notifications")
