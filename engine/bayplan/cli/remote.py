"""The way from a command to its region's engine."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterator

# Before oslo.messaging, so that it can choose oslo.service's backend.
from bayplan.service import bus, connecting, options

# isort: split
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_messaging import opts
from oslo_utils import uuidutils

from bayplan.cli import tap
from bayplan.client import Client, Hold, Status
from bayplan.formats import Doc
from bayplan.model.errors import Conflict, InvalidInput, NotFound

# An engine answers get_status at once, whatever else it is doing.
_PROBE_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Engine:
    conf: cfg.ConfigOpts
    client: Client
    context: RequestContext
    status: Status

    def events(self) -> contextlib.AbstractContextManager[Iterator[Doc]]:
        return tap.events(self.conf)

    def events_after(self, sequence: int) -> dict[str, Doc]:
        """Return the stored events by message id, oldest first."""
        stored = self.client.list_events(self.context, after=sequence)
        return {event["message_id"]: dict(event) for event in stored}

    def find_run(self, word: str, project: str | None) -> str:
        """Return a plan's id, given that or the name of its deployment."""
        if uuidutils.is_uuid_like(word):
            return word
        found = self.client.get_deployment(self.context, word, project=project)
        if found["run"] is None:
            raise NotFound(f"no plan for {word!r} has been carried out")
        return found["run"]["id"]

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


@contextlib.contextmanager
def connect(args: argparse.Namespace) -> Iterator[Engine]:
    """Reach the engine, or fail within seconds."""
    conf = connecting.load_conf(args.config_file or (), args.config_dir or ())
    if args.region is not None:
        try:
            conf.set_override("region", args.region)
        except ValueError as error:
            raise InvalidInput(f"--region: {error}") from None
    with options.reading():
        _check_configured(conf)
        transport = bus.rpc_transport(conf)
    try:
        context = connecting.operator_context(os.environ.get("OS_USER_ID"))
        probe = Client(transport, conf.region, _PROBE_SECONDS)
        status = probe.get_status(context)
        yield Engine(conf, Client(transport, conf.region), context, status)
    finally:
        bus.within(0.5, transport.cleanup)


def _check_configured(conf: cfg.ConfigOpts) -> None:
    """Left unset, oslo.messaging would try a broker on this machine."""
    conf.register_opts(dict(opts.list_opts())[None])
    origin = conf.get_location("transport_url")
    if not (origin and origin.location.is_user_controlled):
        raise InvalidInput(
            "no engine is configured: set transport_url in "
            "/etc/bayplan/bayplan.conf or in a --config-file. To work "
            "offline, give --snapshot FILE"
        )
