"""Connects a command to its region's engine."""

import argparse
import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Iterator, Sequence

from bayplan.conf import opts, sources

# Before oslo.messaging, so that it can choose oslo.service's backend.
from bayplan.messaging import transports

# isort: split
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_messaging import opts as messaging_opts
from oslo_utils import uuidutils

from bayplan.cli import event_listener
from bayplan.client import Client, Hold, Status
from bayplan.formats import Doc
from bayplan.formats import run as run_format
from bayplan.model.errors import Conflict, InvalidInput, NotFound, Unavailable

# An engine answers get_status at once, whatever else it is doing.
_PROBE_SECONDS = 5
# How long an engine may be away, as when it restarts, before we give up.
_MAX_OUTAGE = 300.0


@dataclasses.dataclass(frozen=True)
class Engine:
    conf: cfg.ConfigOpts
    client: Client
    context: RequestContext
    status: Status
    # Gives up on an answer sooner than `client` does.
    impatient: Client

    def events(self) -> contextlib.AbstractContextManager[Iterator[Doc]]:
        return event_listener.events(self.conf)

    def events_after(self, sequence: int) -> dict[str, Doc]:
        """Return the stored events by message id, oldest first."""
        stored = self.client.list_events(self.context, after=sequence)
        return {event["message_id"]: dict(event) for event in stored}

    def follow(
        self, plan_id: str, delay: float, timeout: float | None, after: int = 0
    ) -> Iterator[Doc | Unavailable]:
        """Yield a run with its changed steps, or why it cannot be read.

        This ends when the run is at rest, or the time is up.
        """
        client = self.client if timeout is None else self.impatient
        revision, heard = after, time.monotonic()
        deadline = heard + (math.inf if timeout is None else timeout)
        while True:
            try:
                changed = client.get_run(self.context, plan_id, after=revision)
            except Unavailable as error:
                if time.monotonic() - heard > _MAX_OUTAGE:
                    raise Unavailable(
                        f"{error}; plan {plan_id} goes on"
                    ) from None
                yield error
            else:
                run: Doc = dict(changed)
                revision, heard = run.pop("revision"), time.monotonic()
                yield run
                if run_format.at_rest(run):
                    return
            if (left := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(delay, left))

    def find_run(self, word: str, project: str | None) -> str:
        """Return a plan's id, given that or the name of its deployment."""
        if uuidutils.is_uuid_like(word):
            return word
        try:
            found = self.client.get_deployment(
                self.context, word, project=project, outputs=False
            )
        except NotFound:
            if plan_id := project and self._last_run(word, project):
                return plan_id
            raise
        if found["run"] is None:
            raise NotFound(f"no plan for {word!r} has been carried out")
        return found["run"]["id"]

    def _last_run(self, deployment: str, project: str) -> str | None:
        """A deployment that has been removed is known by its plans alone."""
        for plan in self.client.list_plans(
            self.context, project=project, deployment=deployment
        ):
            with contextlib.suppress(NotFound):
                return self.client.get_run(self.context, plan["id"])["id"]
        return None

    def find_hold(self, word: str, project: str | None) -> Hold:
        """Find a hold by its id, or by the name of its deployment."""
        if uuidutils.is_uuid_like(word):
            with contextlib.suppress(NotFound):
                return self.client.get_hold(self.context, word)
        holds = list(
            self.client.list_holds(
                self.context, project=project, deployment=word
            )
        )
        if len(holds) > 1:
            raise Conflict(
                f"{len(holds)} projects have a hold for {word!r}; give "
                "--project, or the hold's id"
            )
        return holds[0] if holds else self.client.get_hold(self.context, word)


def connect(
    args: argparse.Namespace,
) -> contextlib.AbstractContextManager[Engine]:
    return reach(args.config_file or (), args.config_dir or (), args.region)


@contextlib.contextmanager
def reach(
    config_files: Sequence[str] = (),
    config_dirs: Sequence[str] = (),
    region: str | None = None,
    transport_url: str | None = None,
) -> Iterator[Engine]:
    """Reach the engine, or fail within seconds."""
    conf = opts.load(config_files, config_dirs)
    if region is not None:
        try:
            conf.set_override("region", region)
        except ValueError as error:
            raise InvalidInput(f"--region: {error}") from None
    with sources.reading():
        if not transport_url:
            _check_configured(conf)
        transport = transports.rpc_transport(conf, transport_url)
    try:
        context = transports.operator_context(os.environ.get("OS_USER_ID"))
        probe = Client(transport, conf.region, _PROBE_SECONDS)
        status = probe.get_status(context)
        yield Engine(
            conf, Client(transport, conf.region), context, status, probe
        )
    finally:
        transports.within(0.5, transport.cleanup)


def _check_configured(conf: cfg.ConfigOpts) -> None:
    """Left unset, oslo.messaging would try a broker on this machine."""
    conf.register_opts(dict(messaging_opts.list_opts())[None])
    origin = conf.get_location("transport_url")
    if not (origin and origin.location.is_user_controlled):
        raise InvalidInput(
            "no engine is configured: set transport_url in "
            "/etc/bayplan/bayplan.conf or in a --config-file. To work "
            "offline, give --snapshot FILE"
        )
