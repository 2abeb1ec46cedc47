"""bayplan-engine over a fake Nova, on which history ages in a minute."""

import collections
import datetime
import sys

from bayplan.cmd import engine as command
from bayplan.service.state import db_purge
from tests.functional import fake_engine
from tests.support.fake_nova import FakeNova

KEPT = datetime.timedelta(minutes=1)
_purge = db_purge.purge


class ForgetfulNova(FakeNova):
    """Its log of calls would count as the engine's memory."""

    def __init__(self, cloud, instant):
        super().__init__(cloud, instant)
        self.calls = collections.deque(maxlen=0)


def purge_early(conf, store, now, pause):
    ahead = datetime.timedelta(days=conf.limits.history_days) - KEPT
    _purge(conf, store, lambda: now() + ahead, pause)


if __name__ == "__main__":
    db_purge.purge, db_purge.INTERVAL = purge_early, 10
    fake_engine.FakeNova = ForgetfulNova
    command._over_snapshot = fake_engine.over_a_fake_nova
    sys.exit(command.main())
