"""Random drains, evacuations and waits, with the engine killed anywhere."""

from collections import Counter

import hypothesis
from hypothesis import given
from hypothesis import strategies as st

from bayplan.service.deployments.apply import ApplyRequest
from bayplan.service.planning import calls
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import APART, app

_seeded = hypothesis.settings(
    max_examples=hypothesis.settings().max_examples // 4,
    suppress_health_check=list(hypothesis.HealthCheck),
)
_STATES = st.lists(
    st.sampled_from(["active", "stopped"]), min_size=2, max_size=3
)
# At which call to Nova and which commit it dies, and whether that took effect.
_DEATHS = st.tuples(
    st.sampled_from(range(1, 10)), st.sampled_from(range(1, 25)), st.booleans()
)
_MOVES = {"os-migrateLive", "migrate", "evacuate", "shelve", "unshelve"}


class KilledTest(DayTwoCase):
    def live_through(self, call, commit, after):
        self.nova.intercept = Fault(call, Crash(), after)
        self.rig.on_commit = Fault(commit, Crash(), after)
        for _ in range(4):
            try:
                self.rig.settle()
            except Crash:
                self.rig.restart()
            # An automation that died while planning has had its try.
            self.rig.wait(301)
        self.assertNotIn("Traceback", self.log.output)
        self.assertEqual({}, self.rig.state.runs)

    def crowd(self, states, policy, **automation):
        """Put s0, s1... on h1, and a pair of w's on h1 and h2."""
        servers = unmanaged(*["h1"] * len(states), flavor="c1")
        for server, state in zip(servers, states, strict=True):
            server["state"] = state
        servers += b.server("app/w-0", "h1"), b.server("app/w-1", "h2")
        group = {"name": "g", "project": "other", "members": ["s0", "s1"]}
        self.start(
            hosts=b.hosts(8, 8, 8),
            servers=servers,
            deployments=[app(2, APART, flavor="c1")],
            server_groups=[group | {"policy": policy}],
            automation=automation,
        )
        self.before = self.states()

    def assert_each_left_h1_once_as_it_was(self):
        places = self.places()
        self.assertLessEqual(set(places.values()), {"h2", "h3"})
        self.assertEqual(self.before, self.states())
        self.assertEqual({}, self.rig.state.ledger.held)
        self.assertNotEqual(places["w-0"], places["w-1"])
        asked = Counter(
            (path, *body)
            for _, path, body in self.nova.calls
            if _MOVES & body.keys()
        )
        self.assertEqual({1}, set(asked.values()))
        self.assertEqual(["plan.completed"], self.heard("plan.com", "rule"))

    @_seeded
    @given(
        _STATES,
        st.sampled_from(["affinity", "soft-affinity"]),
        st.integers(1, 3),
        _DEATHS,
    )
    def test_a_drain_goes_on_to_its_end(self, states, policy, queues, deaths):
        self.crowd(states, policy)
        self.rig.begin_drain("h1", allow_downtime=True, per_host=queues)

        self.live_through(*deaths)

        self.assert_each_left_h1_once_as_it_was()

    @_seeded
    @given(_STATES, _DEATHS)
    def test_a_fenced_host_is_evacuated(self, states, deaths):
        self.crowd(states, "soft-anti-affinity", evacuate="act")
        self.nova.set_service("h1", alive=False, forced_down=True)

        self.live_through(*deaths)

        self.assert_each_left_h1_once_as_it_was()
        self.assertEqual(1, len(self.rig.events("host.fenced")))

    @_seeded
    @given(st.lists(st.booleans(), min_size=1, max_size=3), _DEATHS)
    def test_each_waiting_request_is_placed_once(self, builds, deaths):
        rig = self.start(
            hosts=b.hosts(8), servers=unmanaged("h1", flavor="c8")
        )
        for number, build in enumerate(builds):
            request = rig.request(app(1) | {"name": f"a{number}"})
            ttl = None if build else 3600
            wait = calls.WaitOptions(3600, request.deployment, ttl=ttl)
            keyed_call = rig.keyed_call()._replace(wait=wait)
            if build:
                rig.apply_manager.apply(keyed_call, ApplyRequest(request))
            else:
                rig.holds.reserve(keyed_call, request, ttl)
        self.nova.machines.clear()

        self.live_through(*deaths)

        self.assertEqual(sum(builds), len(self.nova.machines))
        self.assertEqual(
            [f"a{number}" for number in range(len(builds))],
            [data["deployment"] for _, data in rig.events("plan.placed")],
        )
        self.assertEqual(builds.count(False), len(rig.events("hold.created")))
