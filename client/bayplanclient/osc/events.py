"""`openstack bayplan event list`."""

import argparse
from collections.abc import Iterable

from bayplanclient.errors import Doc
from bayplanclient.osc import base


def _data(event: Doc) -> Doc:
    return dict(event["payload"]["bayplan_object.data"])


def _step(event: Doc) -> str | None:
    if not (step := _data(event).get("step")):
        return None
    return f"{step['action']} {step['server'] or step.get('host') or ''}"


class List(base.Lister):
    """List the stored events, oldest first."""

    takes = "project", "after"
    columns = (
        ("Sequence", "sequence"),
        ("Time", "timestamp"),
        ("Type", "event_type"),
        ("Deployment", lambda event: _data(event).get("deployment")),
        ("Step", _step),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_events(**self.sent(args))
