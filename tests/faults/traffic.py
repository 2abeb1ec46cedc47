"""Callers, each of which lives through one deployment after another."""

import contextlib
import itertools
import random
import threading
import time
import uuid
from concurrent import futures

import fixtures

from bayplan.model.errors import BayplanError, Unavailable
from tests.faults import manifests, waiting
from tests.faults.rig import OPERATOR

# Methods of a Caller.
STORIES = (
    "apply_and_update",
    "reserve_and_release",
    "apply_and_roll_back",
    "reserve_and_boot",
    "reserve_and_apply",
    "reserve_and_forget",
)
_PROJECTS = ("alpha", "beta")
_REPEATS = 0.3
_MOST_REMOVALS = 10
_MOST_REFUSALS = 20
# In seconds.
_CALL_TIMEOUT = 4
_SEARCH = 2
_BRIEF_HOLD = 8
_LONG_HOLD = 3600
_POLL = 1


class _Interrupted(Exception):
    pass


class Traffic(fixtures.Fixture):
    """There is a caller for each story, and they take the stories in turn."""

    def __init__(self, rig, seed, stories):
        self._rig, self._seed, self._stories = rig, seed, stories

    def _setUp(self):
        self._closing, interrupted = threading.Event(), threading.Event()
        signals = self._closing, interrupted
        pool = futures.ThreadPoolExecutor(len(self._stories))
        self.addCleanup(pool.shutdown)
        self.addCleanup(interrupted.set)
        self._callers = [
            pool.submit(
                Caller(self._rig, self._seed, number, *signals).live,
                self._stories,
            )
            for number in range(len(self._stories))
        ]

    def finish(self):
        """Let each caller end its story, which leaves nothing behind."""
        self._closing.set()
        for caller in self._callers:
            caller.result()


class Caller:
    def __init__(self, rig, seed, number, closing, interrupted):
        self._rig, self._number = rig, number
        self._closing, self._interrupted = closing, interrupted
        self._rng = random.Random(f"{seed}/{number}")
        self._client = rig.client(_CALL_TIMEOUT)
        self._project = _PROJECTS[number % len(_PROJECTS)]
        # Only an admin may name a host.
        self._own_cloud = rig.lab.admin.connect_as(project_name=self._project)
        self._names = (f"c{number}-{n}" for n in itertools.count())
        self._answered, self._stories_told = [], 0

    def live(self, stories):
        """Each caller tells one story at least, however short the trial."""
        while not (self._closing.is_set() and self._stories_told):
            turn = self._number + self._stories_told
            with self._rig.history.noting_stalls():
                getattr(self, stories[turn % len(stories)])()
            self._stories_told += 1

    def reserve_and_release(self):
        if plan := self._reserve(_LONG_HOLD):
            self._linger(2, 10)
            self._call("release", plan["hold"]["id"])

    def reserve_and_forget(self):
        if plan := self._reserve(_BRIEF_HOLD):
            self._await_end_of_hold(plan)

    def reserve_and_boot(self):
        """As a caller does that has Nova build the servers itself."""
        if plan := self._reserve(_LONG_HOLD, manifests.unprotected):
            self._linger(0, 4)
            for server in plan["servers"]:
                self._boot(plan["hold"]["id"], server)
            self._await_end_of_hold(plan)
            self._until("its servers to be built", self._is_built)
            self._remove()

    def reserve_and_apply(self):
        if self._reserve(_LONG_HOLD, manifests.furnished):
            self._linger(0, 4)
            self._apply(self._manifest)
            self._remove()

    def apply_and_update(self):
        if self._first(manifests.furnished, self._apply):
            for _ in range(2):
                self._apply(manifests.updated(self._rng, self._manifest))
            self._remove()

    def apply_and_roll_back(self):
        make = self._rng.choice([manifests.plain, manifests.furnished])
        if self._first(make, self._apply):
            self._apply(manifests.doomed(self._rng, self._manifest))
            self._remove()

    def _first(self, make, ask):
        """Ask for one new deployment after another, until one has room."""
        for _ in range(_MOST_REFUSALS):
            self._manifest = make(self._rng, next(self._names))
            plan = ask(self._manifest)
            if plan and plan["outcome"] == "planned":
                return plan
            if self._closing.is_set() and self._stories_told:
                break
            self._linger(1, 3)
        return None

    def _reserve(self, ttl, make=manifests.plain):
        return self._first(
            make,
            lambda manifest: self._ask("reserve", manifest, ttl=ttl),
        )

    def _apply(self, manifest):
        """Follow the run to its end, which is then the plan's `run`."""
        plan = self._ask("apply", manifest, remove_storage=True)
        if not (plan and plan["run"]):
            return plan

        def ended():
            run = self._client.get_run(OPERATOR, plan["id"])
            return run["ended"] and run

        run = self._until(f"plan {plan['id']} to end", ended)
        said = {key: run[key] for key in ("status", "failure", "not_undone")}
        self._rig.history.add("told", plan=plan["id"], **said)
        self._rig.witness.look()
        if run["status"] == "completed":
            self._manifest = manifest
        return plan | {"run": run}

    def _remove(self):
        """What a failed removal has left is for the next one."""
        for _ in range(_MOST_REMOVALS):
            plan = self._apply(manifests.absent(self._manifest))
            if plan and (not plan["run"] or not plan["run"]["failure"]):
                return

    def _boot(self, hold, server):
        self._rig.history.add(
            "boot", hold=hold, host=server["host"], flavor=server["flavor"]
        )
        self._own_cloud.compute.create_server(
            name=server["id"].partition("/")[2],
            flavor_id=server["flavor"],
            image_id=self._own_cloud.image.find_image("image-a").id,
            networks="none",
            host=server["host"],
            metadata={"bayplan:server": server["id"]},
        )

    def _is_built(self):
        return all(
            server["state"] != "building"
            for server in self._rig.witness.look()["servers"].values()
            if str(server["member"]).startswith(f"{self._manifest['name']}/")
        )

    def _await_end_of_hold(self, plan):
        hold = plan["hold"]["id"]
        self._until(
            f"hold {hold} to end",
            lambda: self._client.get_hold(OPERATOR, hold)["state"] != "active",
        )

    def _ask(self, method, manifest, **options):
        options |= {"project": self._project, "time_limit": _SEARCH}
        return self._call(method, manifest, **options)

    def _call(self, method, subject, **options):
        """Return the answer, or None for an error that is no use repeating.

        Now and then an old call is repeated first, as if its answer had been
        lost.
        """
        if self._answered and self._rng.random() < _REPEATS:
            self._persist(**self._rng.choice(self._answered))
        call = {
            "method": method,
            "subject": subject,
            "options": options,
            "key": f"req-{uuid.uuid4()}",
        }
        if answer := self._persist(**call):
            self._answered.append(call)
        return answer

    def _persist(self, **call):
        what = f"an answer to {call['method']} {call['key']}"
        return self._until(what, lambda: [self._try(**call)])[0]

    def _try(self, method, subject, options, key):
        # The key is the request's id too, by which its events are known.
        context = OPERATOR | {"request_id": key}
        facts = {"method": method, "subject": subject, "key": key}
        try:
            send = getattr(self._client, method)
            answer = send(context, subject, key=key, **options)
        except BayplanError as error:
            kind = type(error).__name__
            self._rig.history.add("call", **facts, error=kind, text=str(error))
            if isinstance(error, Unavailable):
                raise
            return None
        brief = {k: answer.get(k) for k in ("id", "outcome", "hold")}
        self._rig.history.add("call", **facts, answer=brief)
        return answer

    def _until(self, what, probe):
        """Patience counts only once the faults are over."""

        def patiently():
            self._linger(0, 0)
            return probe()

        while not self._closing.is_set():
            with contextlib.suppress(waiting.Stalled):
                return waiting.until(what, patiently, 0)
            time.sleep(_POLL)
        return waiting.until(what, patiently, self._rig.patience, _POLL)

    def _linger(self, least, most):
        time.sleep(most and self._rng.uniform(least, most))
        if self._interrupted.is_set():
            raise _Interrupted
