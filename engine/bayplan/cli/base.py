"""What the commands share: options, output and exit statuses."""

import abc
import argparse
import contextlib
import datetime
import enum
import gc
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from cliff import app, command

from bayplan.formats import fields, loading, snapshot
from bayplan.formats.text.layout import escaped, moment
from bayplan.model import builder, errors
from bayplan.model.cloud import Cloud

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

LOG = logging.getLogger(__name__)

# Fewer than this cost the garbage collector little.
_MANY_OBJECTS = 100_000

OFFLINE_PROJECT = "the snapshot's, or $OS_PROJECT_ID or $OS_PROJECT_NAME"

_T = TypeVar("_T")
_USER_ERRORS = (
    errors.InvalidInput,
    errors.NotFound,
    errors.Conflict,
    errors.Forbidden,
)


class Exit(enum.IntEnum):
    OK = 0
    REFUSED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    FAILED = 4


class Declined(Exception):
    """The person at the terminal did not say yes."""


def tell(application: app.App, message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"bayplan: {escaped(message)}", file=application.stderr)


class Command(command.Command):
    """A command that reports a failure as one line and an exit status."""

    # Shown when the command may call the engine.
    epilog = (
        "--config-file, --config-dir and --region say where the engine is."
    )

    def __init__(
        self, application: app.App, options: argparse.Namespace | None
    ) -> None:
        # Without a name, cliff skips its slow search for hooks.
        super().__init__(application, options)
        self._offline: Cloud | None = None
        self._region: str | None = None

    def get_epilog(self) -> str:
        return self.epilog

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.allow_abbrev = False
        self.add_arguments(parser)
        return parser

    @abc.abstractmethod
    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, parsed_args: argparse.Namespace) -> int:
        # Left to cliff, any failure would exit 1, which means "refused".
        try:
            if vars(parsed_args).get("nova_config") and (
                parsed_args.snapshot is None
            ):
                raise errors.InvalidInput(
                    "--nova-config goes with --snapshot; the engine has "
                    "[planning] nova_config"
                )
            status = super().run(parsed_args)
            self.app.stdout.flush()
        except BrokenPipeError:
            raise
        except Declined as error:
            tell(self.app, str(error))
            return Exit.REFUSED
        except errors.BayplanError as error:
            tell(self.app, str(error))
            ours = not isinstance(error, _USER_ERRORS)
            return Exit.FAILED if ours else Exit.BAD_INPUT
        except OSError as error:
            tell(self.app, str(error))
            return Exit.FAILED
        except Exception as error:
            LOG.exception("Unexpected failure")
            tell(self.app, f"internal error: {error!r}; --debug tells more")
            return Exit.FAILED
        return status

    @contextlib.contextmanager
    def engine(self) -> Iterator["Engine"]:
        # Imported late: oslo.messaging is slow to load, and needless offline.
        from bayplan.cli import remote

        with remote.connect(self.app.options) as engine:
            self._region = engine.status["region"]
            if engine.status.get("stale"):
                tell(self.app, "warning: the engine's cluster model is stale")
            yield engine

    def snapshot_for(self, args: argparse.Namespace) -> Cloud:
        """Read --snapshot, and warn if --project means nothing in it."""
        cloud = self._offline = read_cloud(args)
        ledger = cloud.ledger
        known = {cloud.default_project, *cloud.quotas, *cloud.charged}
        known.update(k.project for k in (*ledger.holds, *ledger.deployments))
        if args.project and args.project not in known:
            tell(
                self.app,
                f"{args.snapshot} has no servers or quota of project "
                f"{args.project!r}; a saved snapshot knows projects by id "
                "only",
            )
        return cloud

    def offline(self, args: argparse.Namespace) -> tuple[Cloud, str]:
        """Return the snapshot, and the project that is asking."""
        cloud = self.snapshot_for(args)
        # Not $OS_PROJECT_NAME, since a snapshot has no project names.
        return cloud, args.project or cloud.default_project

    def say(self, lines: Iterable[str]) -> None:
        self.app.stdout.write("".join(f"{line}\n" for line in lines))
        self.app.stdout.flush()

    def show(
        self,
        args: argparse.Namespace,
        doc: Any,
        as_text: Callable[[Any], Iterable[str]],
        as_html: Callable[[Any], str] | None = None,
    ) -> None:
        if args.format == "json":
            self.say([json.dumps(doc, indent=2)])
        elif args.format == "html" and as_html:
            self.say([as_html(doc)])
        else:
            self.say(as_text(doc))

    def origin(self, args: argparse.Namespace) -> str:
        """Say where a page's facts came from, and when."""
        source, seconds = f"Region {self._region}", time.time()
        if (file := vars(args).get("snapshot")) is not None:
            source = f"Snapshot {os.path.basename(file)}"
            with contextlib.suppress(OSError):
                seconds = os.path.getmtime(file)
        when = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        return f"{source}, as of {moment(when.isoformat())}."

    def cloud_to_draw(self, args: argparse.Namespace) -> Cloud | None:
        """Return the snapshot, or the engine's cloud if policy allows."""
        if args.snapshot is not None:
            # Not read again, as it may have been a pipe.
            return self._offline or read_cloud(args)
        with self.engine() as engine, contextlib.suppress(errors.Forbidden):
            doc = engine.client.get_snapshot(engine.context)
            return snapshot.read(doc, "the engine's snapshot")
        return None


@contextlib.contextmanager
def _kept_for_good() -> Iterator[None]:
    """Keep the garbage collector from walking a large snapshot."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()
        if enabled:
            gc.enable()


def read_cloud(args: argparse.Namespace) -> Cloud:
    with _kept_for_good():
        file = loading.open_file(args.snapshot, loading.SNAPSHOT_LIMITS)
        with file.blamed():
            cloud = snapshot.read(file.doc, file.name)
    if not args.nova_config:
        return cloud
    # Imported late: oslo.config is slow to load.
    from bayplan.conf import nova

    return builder.with_policy(
        cloud, nova.read(args.nova_config, cloud.policy)
    )


def own_project(args: argparse.Namespace) -> str | None:
    """Return the project named by --project, or else by an openrc file."""
    environment = os.environ.get
    return (
        args.project
        or environment("OS_PROJECT_ID")
        or environment("OS_PROJECT_NAME")
        or None
    )


def checked(reader: fields.Reader[_T]) -> Callable[[str], _T]:
    """Turn a field reader into an argparse type."""

    def convert(word: str) -> _T:
        try:
            return reader(word)
        except fields.FieldError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def add_format(parser: argparse.ArgumentParser, html: bool = False) -> None:
    drawn = ", html draws it as a page" if html else ""
    parser.add_argument(
        "-f",
        "--format",
        type=str.lower,
        choices=("text", "json", "html") if html else ("text", "json"),
        default="text",
        help=f"json prints the document alone{drawn} (default: text)",
    )


def add_snapshot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--snapshot",
        metavar="FILE",
        help="work offline on this cloud, in place of calling the engine",
    )
    parser.add_argument(
        "--nova-config",
        action="append",
        metavar="PATH",
        help="with --snapshot: take the scheduler's options from this file "
        "or directory of Nova's; may be repeated",
    )


def add_project(
    parser: argparse.ArgumentParser,
    default: str = "$OS_PROJECT_ID or $OS_PROJECT_NAME",
) -> None:
    parser.add_argument(
        "--project",
        type=checked(fields.name),
        help=f"a project's name or id (default: {default})",
    )


def add_hold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hold", metavar="HOLD", help="a hold's id, or its deployment's name"
    )
