"""The faults. Each lasts for a `with` block, and they come in rounds."""

import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from tests.faults import waiting
from tests.faults.rig import RETRY_TIME

_FLOOD = 3000
_OVERLAP = 0.4
_CHANGES = 3
# In seconds.
_SHORTEST, _LONGEST = 1, 5
_AWAIT_STEP = 5
_AWAIT_CHANGES = 10
_LATENESS = 25


class Fault(NamedTuple):
    name: str
    # Two faults of one target never overlap.
    target: str
    # Takes the rig and a source of chance, and returns the context manager.
    during: Callable


def _end_engine(how, rig, rng):
    return rig.leader.ended(how)


def _pause_engine(rig, rng):
    return rig.leader.frozen()


@contextlib.contextmanager
def _freeze_engine(rig, rng):
    """It wakes when another has taken over, and has had time to work."""
    leader = rig.leader
    with leader.frozen():
        yield
        _await_successor(rig, rng, leader)


def _await_successor(rig, rng, leader):
    waiting.until(
        "the standby to take over",
        lambda: rig.leader is not leader,
        rig.patience,
    )
    time.sleep(rng.uniform(0, 2 * _LONGEST))


def _restart(service, rig, rng):
    return rig.stores.stopped(service, kill=rng.random() < 0.7)


def _cut(link, rig, rng):
    return getattr(rig.leader, link).cut()


def _mute(link, rig, rng):
    return getattr(rig.leader, link).muted()


def _fill_disk(rig, rng):
    return rig.stores.disk_full()


def _slow(api, rig, rng):
    return rig.apis[api].slow(rng.uniform(1, 6))


def _fail(api, rig, rng):
    return rig.apis[api].failing(rng.choice([500, 502, 503]))


@contextlib.contextmanager
def _fail_changes(rig, rng):
    """It outlasts the retries, so that steps fail, and then rollbacks."""
    with contextlib.ExitStack() as stack:
        for gateway in rig.apis.values():
            status = HTTPStatus.SERVICE_UNAVAILABLE
            stack.enter_context(gateway.failing_changes(status))
        yield
        time.sleep(rng.uniform(1.5, 3) * RETRY_TIME)


@contextlib.contextmanager
def _lose_replies(rig, rng):
    lost = threading.Semaphore(0)
    with contextlib.ExitStack() as stack:
        for gateway in rig.apis.values():
            status = rng.choice([None, HTTPStatus.GATEWAY_TIMEOUT])
            stack.enter_context(gateway.losing_replies(status, lost))
        yield
        _await_changes(lost)


@contextlib.contextmanager
def _deliver_late(rig, rng):
    """Changes that a leader asked for arrive long after its death."""
    leader, held, go_on = rig.leader, threading.Semaphore(0), threading.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(go_on.set)
        with contextlib.ExitStack() as holding:
            for gateway in rig.apis.values():
                holding.enter_context(gateway.holding_changes(held, go_on))
            _await_changes(held)
            stack.enter_context(leader.ended(signal.SIGKILL))
        yield
        _await_successor(rig, rng, leader)
        time.sleep(_LATENESS)


def _await_changes(semaphore):
    deadline = time.monotonic() + _AWAIT_CHANGES
    for _ in range(_CHANGES):
        semaphore.acquire(timeout=max(deadline - time.monotonic(), 0))


@contextlib.contextmanager
def _flood(rig, rng):
    rig.relay.flood(rng, _FLOOD)
    yield


def _fault(name, target, during, *arguments):
    return name, Fault(name, target, functools.partial(during, *arguments))


FAULTS = dict(
    [
        _fault("kill-engine", "engine", _end_engine, signal.SIGKILL),
        _fault("pause-engine", "engine", _pause_engine),
        _fault("freeze-engine", "engine", _freeze_engine),
        _fault("restart-broker", "broker", _restart, "rabbitmq"),
        _fault("cut-broker", "broker", _cut, "broker"),
        _fault("mute-broker", "broker", _mute, "broker"),
        _fault("restart-database", "database", _restart, "mariadb"),
        _fault("cut-database", "database", _cut, "database"),
        _fault("mute-database", "database", _mute, "database"),
        _fault("fill-disk", "database", _fill_disk),
        _fault("slow-nova", "apis", _slow, "nova"),
        _fault("slow-placement", "apis", _slow, "placement"),
        _fault("fail-nova", "apis", _fail, "nova"),
        _fault("fail-placement", "apis", _fail, "placement"),
        _fault("fail-changes", "apis", _fail_changes),
        _fault("lose-replies", "apis", _lose_replies),
        _fault("flood", "notifications", _flood),
        _fault("deliver-late", "engine", _deliver_late),
    ]
)
# No engine can call back a request that has left it. See the manual.
USUAL = tuple(name for name in FAULTS if name != "deliver-late")


def rounds(rng, names, count):
    """Deal from a shuffled pack, so that no kind waits long for its turn."""
    dealt = []
    while len(dealt) < count:
        dealt += [FAULTS[name] for name in rng.sample(names, len(names))]
    found = []
    for fault in dealt[:count]:
        if found and _may_join(found[-1], fault) and rng.random() < _OVERLAP:
            found[-1].append(fault)
        else:
            found.append([fault])
    return found


def _may_join(others, fault):
    return all(other.target != fault.target for other in others)


def strike(rig, rng, together):
    """Have some faults at once, in the midst of work, and await recovery."""
    if any(fault.target == "engine" for fault in together):
        rig.await_standby()
    rig.step_started.clear()
    rig.step_started.wait(_AWAIT_STEP)
    time.sleep(rng.uniform(0, 0.3))
    began = time.time()
    with contextlib.ExitStack() as stack:
        # The engine's fault is outermost: a takeover needs the stores back.
        for fault in sorted(together, key=lambda f: f.target != "engine"):
            stack.enter_context(fault.during(rig, rng))
        time.sleep(rng.uniform(_SHORTEST, _LONGEST))
    ended = time.time()
    try:
        rig.await_service()
    finally:
        for fault in together:
            rig.history.add(
                "fault",
                name=fault.name,
                began=began,
                recovery=time.time() - ended,
            )
