"""What one commit will write, with the events that announce it."""

import datetime
from collections.abc import Callable

from bayplan.service.notifications.events import Notifier
from bayplan.service.state.run_updates import RunUpdates
from bayplan.service.state.snapshot import RegionState
from bayplan.store.records import Change

Clock = Callable[[], datetime.datetime]


class Transaction:
    def __init__(
        self, state: RegionState, region: str, now: datetime.datetime
    ) -> None:
        # As it was when the transaction began.
        self.state = state
        self.now = now
        self.change = Change(state.sequence)
        self.events = Notifier(region, self.change)
        self.runs = RunUpdates(state, self.change, self.events, now)
