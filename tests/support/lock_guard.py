"""Fails any test in which slow work runs inside a region's transaction.

Every commit waits for that lock, so no search, query or API call may hold it.
"""

import contextlib
import functools
import threading

from bayplan.planner.budget import Budget
from bayplan.service.state.region import Region
from bayplan.store.database import Database
from bayplan.tracker.static import StaticSource
from tests.support.fake_nova import FakeNova

_READS = {"services", "nodes", "allocations", "servers", "server", "quota"}
_inside = threading.local()
# For engines whose threads would swallow the error.
offences = []


class UnderTheLock(BaseException):
    """Not an Exception, so that the engine cannot catch it."""


def _refuse(what):
    if getattr(_inside, "transaction", False):
        offences.append(what)
        raise UnderTheLock(what)


def _guard(owner, name, what):
    original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(*args, **kwargs):
        _refuse(what)
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


@functools.cache
def install():
    transaction = Region.transaction

    @contextlib.contextmanager
    def watched(region):
        with transaction(region) as tx:
            _inside.transaction = True
            try:
                yield tx
            finally:
                _inside.transaction = False

    Region.transaction = watched
    _guard(Database, "_transaction", "a query")
    for name in ("__init__", "check", "run"):
        _guard(Budget, name, "a search")
    for name in _READS:
        _guard(StaticSource, name, "an API call")
    for name in ("get", "send", *vars(FakeNova).keys() & _READS):
        _guard(FakeNova, name, "an API call")
