"""The health of each region, as one document."""

from bayplan.formats import Doc
from bayplan.service.leadership.candidate import Candidate

# In seconds: how long events may wait for the broker.
_OUTBOX_TIMEOUT = 60.0


def of(candidate: Candidate) -> Doc:
    """Read only memory, so as to answer when everything else is down."""
    engine = candidate.engine
    troubles = {
        "database": not candidate.reaches_database,
        "broker": not candidate.connectivity.broker,
        "cloud": not candidate.connectivity.cloud,
    }
    doc: Doc = {"role": "leader" if engine else "standby"}
    if engine:
        tracker, outbox = engine.tracker.status(), engine.outbox
        troubles |= {
            "not-ready": not tracker["synced"],
            "stale": tracker["synced"] and tracker["stale"],
            "outbox": outbox.stuck_for > _OUTBOX_TIMEOUT,
        }
        doc |= {
            "epoch": engine.store.epoch,
            "tracker_age": tracker["age"],
            "drift": tracker["drift"],
            "unsent_events": engine.unsent_events,
        }
    return doc | {"troubles": [name for name, on in troubles.items() if on]}
