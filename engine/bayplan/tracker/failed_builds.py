"""The hosts on which a build has just failed, and none has succeeded since.

Like Nova's own count of build failures, it is not kept over a restart.
"""

import contextlib

from bayplan.tracker.payload import Fields, Malformed

# A host that is avoided gets no build that could show it to have recovered.
SECONDS = 1800

# What comes between a publisher's binary and its host, by event type.
_SEPARATORS = {"instance.create": ":", "compute.instance.create": "."}
# The starts of the names of Nova's exceptions that are the request's fault.
_NOT_THE_HOSTS = (
    "Flavor",
    "GroupAffinityViolation",
    "Image",
    "InstanceNotFound",
    "NoMoreFixedIps",
    "UnexpectedDeletingTaskStateError",
)


class FailedBuilds:
    def __init__(self) -> None:
        # When each place, a service host and a node, last failed. In order.
        self._failed: dict[tuple[str, str | None], float] = {}

    def note(
        self, event_type: str, publisher: str, payload: object, now: float
    ) -> None:
        subject, _, phase = event_type.rpartition(".")
        if subject not in _SEPARATORS or phase not in ("end", "error"):
            return
        data, cause = Fields(payload), ""
        if subject == "instance.create":
            data = data.versioned()
            with contextlib.suppress(Malformed):
                cause = data.child("fault").text("exception")
        if cause.startswith(_NOT_THE_HOSTS):
            return
        host = publisher.partition(_SEPARATORS[subject])[2]
        place = host, data.optional_text("node")
        self._failed.pop(place, None)
        self._failed.pop((host, None), None)
        if phase == "error":
            self._failed[place] = now

    def places(self, now: float) -> list[tuple[str, str | None]]:
        """Return each service host with its node, the latest to fail first."""
        self._failed = {
            place: at
            for place, at in self._failed.items()
            if now - at < SECONDS
        }
        return list(reversed(self._failed))
