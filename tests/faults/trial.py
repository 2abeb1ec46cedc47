"""One trial: traffic and faults, then calm, and all of it in a history."""

import contextlib
import dataclasses
import logging
import os
import random
import signal
import time
from pathlib import Path

import fixtures

from tests.faults import faults, history, waiting
from tests.faults.rig import OPERATOR, Rig
from tests.faults.traffic import STORIES, Traffic
from tests.support.lab import Lab

RESULTS = Path(os.environ.get("BAYPLAN_TEST_RESULTS", "build/results/faults"))


@dataclasses.dataclass(frozen=True)
class Trial:
    seed: int = 1
    count: int = len(faults.USUAL)
    queues: str = "classic"
    kinds: tuple = faults.USUAL
    stories: tuple = STORIES
    # Seconds for which anything is awaited.
    patience: float = 300
    bug: str | None = None

    def run(self, folder):
        """Leave the history and the logs in a folder. Return the history."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "history.jsonl"
        with (
            _ending_tidily(),
            _logging_to(folder / "callers.log"),
            contextlib.closing(history.History(path)) as record,
            Lab() as lab,
            Rig(
                lab, folder, record, self.queues, self.patience, self.bug
            ) as rig,
        ):
            kinds = [
                kind
                for kind in self.kinds
                if kind != "fill-disk" or rig.stores.has_own_disk
            ]
            record.add(
                "setup",
                seed=self.seed,
                queues=self.queues,
                left_out=sorted(set(self.kinds) - set(kinds)),
                **rig.witness.layout(),
            )
            with record.noting_stalls():
                self._storm(rig, kinds)
            with record.noting_stalls():
                _take_stock(rig)
        return history.read(path)

    def _storm(self, rig, kinds):
        rng = random.Random(self.seed)
        with Traffic(rig, self.seed, self.stories) as traffic:
            for together in faults.rounds(rng, kinds, self.count):
                # Its own, since what a flood draws depends on the traffic.
                faults.strike(rig, random.Random(rng.random()), together)
            traffic.finish()


def _take_stock(rig):
    client, began = rig.client(timeout=30), time.time()

    def read():
        return not client.get_status(OPERATOR)["unsent_events"] and (
            list(client.list_events(OPERATOR)),
            list(client.list_holds(OPERATOR)),
            list(client.list_hosts(OPERATOR)),
        )

    events, holds, hosts = waiting.until(
        "the events to be sent", read, rig.patience
    )
    for event in events:
        rig.history.add("stored", event=event)
    # If it never comes, the checker will say so.
    with contextlib.suppress(waiting.Stalled):
        last = max((event["sequence"] for event in events), default=0)
        waiting.until("an event", lambda: rig.last_heard >= last, rig.patience)
    rig.witness.look()
    rig.history.add(
        "final",
        began=began,
        holds=[hold["id"] for hold in holds],
        held={host["name"]: host["held"] for host in hosts},
    )


@contextlib.contextmanager
def _ending_tidily():
    """SIGTERM too must stop the servers and unmount their disk."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _logging_to(path):
    handler = logging.FileHandler(path, "w")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    return fixtures.LogHandler(handler, level=logging.WARNING)
