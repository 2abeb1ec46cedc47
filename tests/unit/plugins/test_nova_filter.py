"""An engine that will not decide blocks only the boots that need it."""

from unittest import mock

from bayplan.model.errors import Busy, InvalidInput, Stale, TooLarge
from bayplan.model.networking import PortNeeds
from bayplan.plugins import hints
from bayplan.service.scheduler.host_filter import HostFilter, Positions
from tests.unit.plugins.story import PluginCase, Versioned
from tests.unit.service.story import eventually, manifest


class FilterTest(PluginCase):
    def setUp(self):
        super().setUp()
        self.start()
        plugin = self.load("nova_filter", "nova", "nova.scheduler")
        plugin.utils.request_is_rebuild = lambda spec: False
        self.plugin, self.filter = plugin, plugin.BayplanFilter()
        self.reserve(manifest(count=2, rule="affinity"))

    def allowed(self, more=(), **given):
        """Count the hosts, of four, that a boot may use. One is held."""
        sizes = {"memory_mb": 512, "root_gb": 1, "ephemeral_gb": 0, "swap": 0}
        spec = Versioned(
            instance_uuid="server",
            project_id="beta",
            flavor=Versioned(name="tiny", vcpus=1, **sizes),
            scheduler_hints=given,
            **dict(more),
        )
        states = [Versioned(host=h, nodename=h) for h in self.cloud["hosts"]]
        return len(self.filter.filter_all(states, spec))

    def failing(self, error):
        return mock.patch.object(
            self.client, "filter_hosts", side_effect=error
        )

    def test_a_call_that_is_turned_away_costs_only_itself(self):
        for error in Busy("busy"), TooLarge("large"):
            with self.failing(error):
                self.assertEqual(4, self.allowed())
                self.assertEqual(0, self.allowed(**{hints.STRICT: ["true"]}))

            self.assertEqual(3, self.allowed())

    def test_the_engine_hears_what_the_image_and_the_ports_ask(self):
        properties = Versioned(hw_numa_cpus=[{1, 0}], hw_numa_mem=[512])
        tags = {"physical_network": "fast", "dev_type": "type-PF"}
        requests = [Versioned(alias_name="gpu"), Versioned(spec=[tags])]
        more = {
            "image": Versioned(properties=properties),
            "pci_requests": Versioned(requests=requests),
        }

        none = Positions([], [], False, [])
        with mock.patch.object(
            HostFilter, "filter", return_value=none
        ) as asked:
            self.assertEqual(0, self.allowed(more))

        spec = asked.call_args.args[0]
        self.assertEqual(
            {"hw_numa_cpus.0": "0,1", "hw_numa_mem.0": "512"},
            spec.image.properties,
        )
        self.assertEqual((PortNeeds("direct-physical", "fast"),), spec.ports)

    def test_an_older_engine_is_asked_again_without_them(self):
        answers = InvalidInput("unknown argument 'x'"), {"allowed": [0]}

        with self.failing(answers) as asked:
            self.assertEqual(1, self.allowed())

        self.assertNotIn("image_properties", asked.call_args.kwargs)

    def test_a_preference_is_followed_only_if_nothing_can_come_after(self):
        answer = {"allowed": [0, 1, 2, 3], "preferred": [0, 1, 2]}
        for last, more, expected in (
            ("BayplanFilter", {}, 3),
            ("BayplanFilter", {"num_instances": 2}, 4),
            ("BayplanFilter", {"instance_group": Versioned(name="pair")}, 4),
            ("NUMATopologyFilter", {}, 4),
        ):
            cfg = mock.Mock()
            cfg.CONF.filter_scheduler.enabled_filters = ["ComputeFilter", last]
            with (
                self.failing([answer]),
                mock.patch.object(self.plugin, "cfg", cfg),
            ):
                found = self.allowed({"num_instances": 1} | more)
            self.assertEqual(expected, found)

    def test_a_stale_model_is_not_used(self):
        with self.failing(Stale("old")):
            self.assertEqual(4, self.allowed())

        eventually(lambda: self.allowed() == 3)
