"""What the stories of updates are told with."""

import itertools
import random

import testtools

from bayplan.formats import plan as plan_format
from tests.unit import builders as b


def moments(steps, seed):
    """Yield the steps begun and those done, as a random run goes on."""
    rng, waiting, running, done = random.Random(seed), list(steps), [], set()
    while waiting or running:
        ready = [step for step in waiting if done.issuperset(step.after)]
        if ready and (not running or rng.random() < 0.8):
            waiting.remove(step := rng.choice(ready))
            running.append(step)
        else:
            done.add(running.pop(rng.randrange(len(running))).id)
        yield done | {step.id for step in running}, done


def app(count=2, *rules, flavor="c2", **more):
    return b.manifest(
        *rules, w=b.group(count, flavor, **{"image": "one"} | more)
    )


class UpdateCase(testtools.TestCase):
    def given(self, applied, *places, hosts=None, **sections):
        """Each place is the host of w's next server, or a whole server."""
        flavor = applied["groups"].get("w", {}).get("flavor")
        servers = [
            b.server(f"app/w-{n}", place, flavor)
            if isinstance(place, str)
            else place
            for n, place in enumerate(places)
        ]
        self.snapshot = b.snapshot(
            hosts or b.hosts(8, 8, 8, 8),
            servers=servers,
            deployments=[applied],
            **sections,
        )

    def plan(self, manifest, **options):
        self.found = b.plan(self.snapshot, manifest, **options)
        return self.found

    def told(self, manifest, **options):
        """Return the steps in few words; those for the end are in brackets."""
        plan = self.plan(manifest, **options)
        self.assertIn(
            plan.outcome,
            ("planned", "unchanged"),
            plan.refusal or plan.undecided,
        )
        return [
            f"[{_name(step)}]" if step.final else _name(step)
            for step in plan.steps
            if step.server and step.action not in ("drain", "check")
        ]

    def changes(self, manifest, **options):
        return {
            change["id"][4:]: (
                change["way"],
                *(tuple(each.values()) for each in change["differences"]),
            )
            for change in plan_format.write(self.plan(manifest, **options))[
                "changes"
            ]
        }

    def step(self, name):
        return next(
            s for s in self.found.steps if s.server and _name(s) == name
        )

    def assert_before(self, *names):
        """In the last plan, each always ends before the next begins."""
        ids = [self.step(name).id for name in names]
        for seed in range(20):
            for begun, done in moments(self.found.steps, seed):
                for first, second in itertools.pairwise(ids):
                    self.assertFalse(
                        second in begun and first not in done, names
                    )

    def most_at_once(self, action):
        ids = {step.id for step in self.found.steps if step.action == action}
        return max(
            len(ids & begun - done)
            for seed in range(20)
            for begun, done in moments(self.found.steps, seed)
        )


def _name(step):
    return f"{step.action} {step.server[4:]}"
