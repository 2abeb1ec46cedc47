"""A cloud with copies of its hosts reads as if it had always had them."""

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.fleet import Fleet
from bayplan.planner.fit.columns import Columns
from bayplan.planner.refusal.fixes import new_hosts
from tests.unit import builders as b

# The copies' names sort among these.
NAMES = st.sampled_from(["a", "h", "new-host-1", "new-host-3", "p", "z"])
HOSTS = st.builds(
    b.host,
    st.integers(1, 4),
    rack=st.sampled_from([None, "r1", "r2"]),
    traits=st.sampled_from([[], ["CUSTOM_FAST"]]),
)
RACKS = st.sampled_from([(), *((("rack", r),) for r in ("r1", "r2", "r3"))])


def read(fleet, policy):
    columns = Columns(fleet)
    levels = [columns.level(name) for name in ("host", "rack")]
    units = columns.allocating("VCPU", 3)
    return (
        (fleet.levels, fleet.classes, fleet.traits),
        [(level.codes.tolist(), level.size) for level in levels],
        columns.usable("VCPU", policy).tolist(),
        None if units is None else units.tolist(),
        columns.with_trait("CUSTOM_FAST", nested=True).tolist(),
        columns.supporting("hw_architecture", "x86_64").tolist(),
    )


class CopiedColumnsTest(testtools.TestCase):
    @hypothesis.settings(max_examples=60, derandomize=True, deadline=None)
    @hypothesis.given(
        st.dictionaries(NAMES, HOSTS, min_size=1),
        st.lists(st.tuples(st.integers(0, 5), RACKS), max_size=4),
    )
    def test_they_equal_columns_that_are_made_afresh(self, hosts, wanted):
        cloud, names = snapshot.read(b.snapshot(hosts)), list(hosts)
        before = read(cloud.fleet, cloud.policy)
        copies = [
            new_hosts.NewHost(names[at % len(names)], new_hosts.Site(labels))
            for at, labels in wanted
        ]

        fleet = new_hosts.added(cloud, copies)[0].fleet

        self.assertEqual(
            read(Fleet(fleet.hosts), cloud.policy), read(fleet, cloud.policy)
        )
        self.assertEqual(before, read(cloud.fleet, cloud.policy))
