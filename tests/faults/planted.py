"""Bugs for the checker to catch, each patched into a real engine.

``python -m tests.faults.planted --config-file FILE BUG`` is such an engine.
"""

import contextlib
import dataclasses
import pkgutil
import sys
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from bayplan.cmd import engine
from bayplan.executor.driver_api import Result
from bayplan.model.step import Action

_ACTIONS = "bayplan.openstack.driver.dispatch._ACTIONS"


class Bug(NamedTuple):
    # Returns the patch.
    plant: Callable
    # The invariant.
    breaks: str
    # What brings it to light.
    stories: tuple
    faults: tuple = ()


def _wrapping(target, wrapper):
    """Patch a function with one that is given the original first."""
    original = pkgutil.resolve_name(target)
    return mock.patch(target, lambda *a, **k: wrapper(original, *a, **k))


def _holds_take_no_room():
    target = "bayplan.model.ledger.Ledger.with_hold"
    return mock.patch(target, lambda ledger, hold: ledger)


def _rules_are_dropped():
    def read(original, *arguments):
        return dataclasses.replace(original(*arguments), rules=())

    return _wrapping(
        "bayplan.service.rpc.endpoints.base.BaseEndpoint.as_written", read
    )


def _runs_are_not_resumed():
    return mock.patch("bayplan.store.runs.RunStore.unended", return_value=[])


def _keys_are_not_stored():
    target = "bayplan.service.planning.calls.KeyedCall.record"
    return mock.patch(target, return_value=None)


def _boots_are_not_sought():
    target = "bayplan.openstack.driver.servers.deletion.marked"
    return mock.patch(target, return_value=[])


def _holds_do_not_expire():
    return mock.patch(
        "bayplan.service.state.hold_expiry.is_due", return_value=False
    )


def _a_server_is_spared():
    def delete(original, job, *arguments, **options):
        if not job.task.step.server.endswith("/web-0"):
            original(job, *arguments, **options)

    return _wrapping(
        "bayplan.openstack.driver.servers.deletion._destroy", delete
    )


def _skipping(action):
    return lambda: mock.patch.dict(_ACTIONS, {action: lambda job: Result()})


def _numbers_are_skipped():
    def announce(original, notifier, *arguments):
        notifier._change.sequence += 1
        original(notifier, *arguments)

    return _wrapping(
        "bayplan.service.notifications.events.Notifier.hold_changed", announce
    )


def _failed_sends_count():
    def publish(original, *arguments):
        with contextlib.suppress(Exception):
            original(*arguments)

    return _wrapping(
        "bayplan.service.notifications.outbox.Outbox._publish", publish
    )


_HOLDING, _FORGETTING = ("reserve_and_release",) * 8, ("reserve_and_forget",)
_APPLYING = ("reserve_and_apply",)
BUGS = {
    "holds-take-no-room": Bug(_holds_take_no_room, "overbooked", _HOLDING),
    "rules-are-dropped": Bug(_rules_are_dropped, "broken-rule", _APPLYING * 2),
    "runs-are-not-resumed": Bug(
        _runs_are_not_resumed, "lost", _APPLYING * 2, ("kill-engine",) * 3
    ),
    "keys-are-not-stored": Bug(_keys_are_not_stored, "twice", _HOLDING),
    "boots-are-not-sought": Bug(
        _boots_are_not_sought, "twice", _APPLYING * 2, ("lose-replies",) * 3
    ),
    "holds-do-not-expire": Bug(
        _holds_do_not_expire, "leaked-hold", _FORGETTING
    ),
    "a-server-is-spared": Bug(_a_server_is_spared, "leaked-server", _APPLYING),
    "ports-are-kept": Bug(
        _skipping(Action.RELEASE_ADDRESS), "leaked-port", _APPLYING
    ),
    "volumes-are-kept": Bug(
        _skipping(Action.DELETE_VOLUME), "leaked-volume", _APPLYING
    ),
    "numbers-are-skipped": Bug(_numbers_are_skipped, "gap", _FORGETTING),
    "failed-sends-count": Bug(
        _failed_sends_count, "gap", _FORGETTING * 4, ("cut-broker",) * 4
    ),
}

if __name__ == "__main__":
    *argv, name = sys.argv[1:]
    with BUGS[name].plant():
        sys.exit(engine.main(argv))
