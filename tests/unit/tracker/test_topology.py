"""Labels from aggregates, host names and a file."""

import tempfile
from pathlib import Path

from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import Aggregate
from bayplan.tracker.topology import TopologyRules
from tests.unit.tracker import fakes


class TopologyTest(fakes.TrackerTest):
    def setUp(self):
        super().setUp()
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.file = Path(folder, "topology.yaml")

    def label(self, host, **metadata):
        name = f"aggregate-{len(self.cloud.aggregate_records)}"
        self.cloud.aggregate_records.append(
            Aggregate(name, frozenset([host]), metadata, name)
        )

    def sync(self, keys=None, pattern=None, text=None):
        if text is not None:
            self.file.write_text(text)
        file = str(self.file) if text is not None else None
        self.restart(TopologyRules(keys or {"rack": "rack"}, pattern, file))
        self.tracker.sync()

    def levels(self, level):
        return [host.domain(level) for host in self.model.fleet.hosts]

    def test_levels_come_from_any_metadata_key(self):
        self.label("h1", **{"dc:pdu": "p1", "rack": "ignored"})
        self.sync({"Power": "dc:pdu"})
        self.assertEqual(
            {"zone": "nova", "power": "p1"}, self.model.fleet["h1"].topology
        )

    def test_the_file_beats_aggregates_which_beat_the_pattern(self):
        self.label("h1", rack="from-aggregate")
        self.label("h2", rack="from-aggregate")
        with self.assertLogs("bayplan.tracker"):
            self.sync(
                pattern=r"h(?P<rack>\d)", text="hosts: {h1: {rack: 010}}"
            )
        self.assertEqual(["010", "from-aggregate", "3"], self.levels("rack"))
        self.assertEqual(2, len(self.tracker.status()["conflicting_labels"]))

    def test_a_host_in_two_racks_is_in_none_and_is_logged_once(self):
        self.label("h1", rack="r1")
        self.label("h1", rack="r2")
        self.label("h2", rack="r1")
        self.label("h2", rack="r1")
        self.label("h3", rack="r1, r2")
        with self.assertLogs("bayplan.tracker") as logs:
            self.sync(pattern="(?P<rack>h1)")
            self.label("h2", availability_zone="az1")
            self.tracker.sync()
        self.assertEqual([None, "r1", None], self.levels("rack"))
        self.assertEqual(2, len(logs.output))
        self.assertIn(
            "rack of 'h3' is 'r1' by aggregate 'aggregate-4', "
            "'r2' by aggregate 'aggregate-4'; using none",
            self.tracker.status()["conflicting_labels"],
        )

    def test_the_zone_is_always_novas(self):
        self.label("h1", availability_zone="az1")
        with self.assertLogs("bayplan.tracker"):
            self.sync(pattern="(?P<zone>h2)", text="hosts: {h1: {zone: z}}")
        self.assertEqual(["az1", "nova", "nova"], self.levels("zone"))

    def test_an_aggregate_covers_every_node_of_a_service(self):
        self.cloud.add_host("n1", service="ironic")
        self.cloud.add_host("n2", service="ironic")
        self.label("ironic", rack="r9")
        self.sync()
        self.assertEqual([None, None, None, "r9", "r9"], self.levels("rack"))

    def test_a_sync_rereads_the_file_and_outlives_a_bad_edit(self):
        self.sync(text="hosts: {h1: {rack: r1}}")
        self.file.write_text("hosts: {h1: {rack: r2}}")
        self.tracker.sync()
        self.file.write_text("hosts: [")
        with self.assertLogs("bayplan.tracker"):
            self.tracker.sync()
        self.assertEqual(["r2", None, None], self.levels("rack"))
        self.assertIn("topology.yaml", self.tracker.status()["problems"][0])

    def test_bad_rules_are_refused_with_their_cause(self):
        for rules, cause in (
            ({"pattern": "(?P<rack"}, "host pattern"),
            ({"pattern": r"r\d+"}, "names no level"),
            ({"pattern": "(?P<host>.*)"}, "'host' cannot be"),
            ({"keys": {"zone": "room"}}, "Nova's availability zone"),
            ({"text": "host: {}"}, "did you mean 'hosts'"),
            ({"text": "version: 2\nhosts: {}"}, "reads version 1, not 2"),
            ({"text": "hosts: {h1: r1}"}, ":1: hosts.h1: expected keys with"),
            ({"text": "hosts: {h1: {rack: []}}"}, "h1.rack: expected text"),
            ({"text": f"hosts: {{h1: {{{'x' * 256}: a}}}}"}, "limit of 255"),
            ({"text": "hosts: {h1: {rack: a, Rack: b}}"}, "duplicate key"),
        ):
            with self.assertRaisesRegex(InvalidInput, cause):
                self.sync(**rules)
