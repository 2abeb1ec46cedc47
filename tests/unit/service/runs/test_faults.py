"""Random updates in random orders, with something wrong at every point."""

import itertools
from collections import Counter

import fixtures
import hypothesis
import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Refused
from tests.cases import replay
from tests.unit import builders as b
from tests.unit.executor.rig import Crash, Rig
from tests.unit.planner.update import cases

_EXAMPLES = hypothesis.settings().max_examples // 4
# Each point costs a whole run, so a quick test takes only one in so many.
_STRIDE = max(1, 60 // _EXAMPLES)
_few = hypothesis.settings(
    max_examples=_EXAMPLES,
    suppress_health_check=list(hypothesis.HealthCheck),
)


@st.composite
def _updates(draw):
    case = draw(cases.updates(most=3))
    hypothesis.assume(len(b.plan(*case).steps) > 2)
    return case, draw(st.integers(0, 99))


class Fault:
    """Goes wrong once, at the nth call: before its effect or after."""

    def __init__(self, nth, error, after):
        self._left, self._error, self._after = nth, error, after
        self.struck = False

    def __call__(self, *arguments):
        self._left -= 1
        if self._left:
            return arguments[-1]()
        self.struck = True
        if self._after:
            arguments[-1]()
        raise self._error


class FaultsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())

    def runs(self, update, place, error, afters=(False, True)):
        """Yield finished runs, for points where the fault can strike."""
        (snapshot, manifest), seed = update
        for nth in itertools.count(1 + seed % _STRIDE, _STRIDE):
            for after in afters:
                rig = Rig(snapshot, seed)
                before = rig.nova.summary()
                rig.nova.watch = self.watcher(rig, manifest)
                rig.begin(manifest)
                fault = Fault(nth, error, after)
                if place == "commit":
                    rig.on_commit = fault
                else:
                    rig.nova.intercept = fault
                run = rig.finish()
                if not fault.struck:
                    return
                hypothesis.note(f"call {nth}, {after=}: {run} {rig.done()}")
                self.assertNotIn("Traceback", self.log.output)
                self.assertEqual({}, rig.state.ledger.held)
                yield rig, run, before

    def watcher(self, rig, manifest):
        """Return a check that enough of each group run, at every moment."""
        had = Counter(
            replay.group_of(m.member) for m in rig.nova.machines.values()
        )

        def watch():
            running = {
                m.member
                for m in rig.nova.machines.values()
                if m.state in ("active", "resized")
                and m.task in (None, "os-migrateLive", "confirmResize")
            }
            up = Counter(map(replay.group_of, running))
            for name, group in manifest["groups"].items():
                least = min(had[f"app/{name}"], group["count"])
                least -= group["update"]["max_unavailable"]
                self.assertGreaterEqual(up[f"app/{name}"], least)

        return watch

    def assert_there(self, rig, run, manifest):
        self.assertEqual("completed", run["status"])
        machines = rig.nova.machines.values()
        self.assertEqual(
            Counter(
                {
                    (
                        f"app/{name}",
                        g["flavor"],
                        g["image"],
                        "user_data" in g,
                    ): g["count"]
                    for name, g in manifest["groups"].items()
                }
            ),
            Counter(
                (
                    replay.group_of(m.member),
                    m.flavor,
                    m.image,
                    bool(m.user_data),
                )
                for m in machines
                if m.state == "active"
            ),
        )
        self.assertEqual(len(machines), len({m.member for m in machines}))
        self.assertFalse(rig.begin(manifest)["changed"])

    def assert_as_if_nothing_went_wrong(self, update, place, error):
        (snapshot, manifest), seed = update
        plain = Rig(snapshot, seed)
        # Nova's own choice of host for a resize can defeat a tight plan.
        hypothesis.assume(plain.apply(manifest)["status"] == "completed")
        for rig, run, _ in self.runs(update, place, error):
            self.assert_there(rig, run, manifest)
            self.assertEqual(self.once(plain), self.once(rig))

    def once(self, rig):
        """Count the calls that must never be repeated."""
        return Counter(
            next(iter(body))
            for _, _, body in rig.nova.calls
            if body and body.keys() & {"server", "rebuild", "reboot"}
        )

    @_few
    @given(_updates())
    def test_killed_at_any_call_to_nova_it_goes_on_to_the_end(self, update):
        self.assert_as_if_nothing_went_wrong(update, "nova", Crash())

    @_few
    @given(_updates())
    def test_killed_at_any_commit_it_goes_on_to_the_end(self, update):
        self.assert_as_if_nothing_went_wrong(update, "commit", Crash())

    @_few
    @given(
        _updates(),
        st.sampled_from(
            [
                Unavailable("timed out"),
                *(Refused("", n) for n in (409, 429, 503)),
            ]
        ),
    )
    def test_any_call_may_fail_for_a_moment(self, update, error):
        self.assert_as_if_nothing_went_wrong(update, "nova", error)

    @_few
    @given(_updates())
    def test_after_a_failure_it_comes_back_or_says_what_did_not(self, update):
        error = Refused("", 403, "Policy forbids it")
        for rig, run, before in self.runs(update, "nova", error, [False]):
            failed = next(
                e for e in rig.steps() if e.error and "Policy" in e.error
            )
            now = rig.nova.summary()
            if failed.step.final:
                self.assertEqual("failed", run["status"])
                self.assert_there(
                    rig, rig.apply(update[0].manifest), update[0].manifest
                )
                continue
            told = {line.partition(":")[0] for line in run["not_undone"]}
            changed = {s[0] for _, s in before.items() ^ now.items()}
            self.assertLessEqual(changed, told)
            if all(
                e.step.reversible
                for e in rig.steps()
                if e.started_at and not e.undoes
            ):
                self.assertEqual(("rolled-back", before), (run["status"], now))
            if run["status"] == "rolled-back":
                self.assertCountEqual(before.values(), now.values())
