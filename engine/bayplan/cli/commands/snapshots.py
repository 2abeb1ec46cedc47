"""The command that saves a cloud to a file, or draws it."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from cliff import app

from bayplan.cli import base
from bayplan.formats import Doc, dumping, snapshot
from bayplan.formats.html import clouds
from bayplan.formats.text.layout import counted
from bayplan.model.errors import InvalidInput

_STDOUT = "-"


class Snapshot(base.Command):
    """Save the cloud to a file that plans the same offline, or draw it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "file",
            metavar="FILE",
            nargs="?",
            default=_STDOUT,
            help="replaced atomically (default: standard output)",
        )
        parser.add_argument(
            "-f",
            "--format",
            type=str.lower,
            choices=("json", "yaml", "html"),
            help="html draws it as a page (default: as FILE ends, or json)",
        )
        base.add_snapshot(parser)
        base.add_project(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        if args.snapshot is not None:
            doc = snapshot.write(base.read_cloud(args))
        else:
            with self.engine() as engine:
                doc = engine.client.get_snapshot(
                    engine.context, project=base.own_project(args), load=True
                )
            if why := doc.get(snapshot.LOAD_ERROR):
                base.tell(self.app, f"the snapshot has no load: {why}")
        save_snapshot(self.app, doc, args.file, args.format, self.origin(args))


def _serialized(doc: Doc, kind: str, origin: str) -> Iterable[str]:
    if kind in ("html", "htm"):
        return [clouds.write(snapshot.read(doc, "the snapshot"), origin)]
    as_yaml = kind in ("yaml", "yml")
    return dumping.as_yaml(doc) if as_yaml else dumping.as_json(doc)


def save_snapshot(
    application: app.App,
    doc: Doc,
    name: str,
    kind: str | None = None,
    origin: str = "",
) -> None:
    pieces = _serialized(doc, kind or Path(name).suffix.lower()[1:], origin)
    if name == _STDOUT:
        application.stdout.writelines(pieces)
        return
    try:
        save(Path(name), pieces)
    except OSError as error:
        raise InvalidInput(f"{name}: {error.strerror}") from None
    hosts = counted(len(doc["hosts"]), "host")
    servers = counted(len(doc.get("servers", ())), "server")
    base.tell(application, f"saved {hosts} and {servers} to {name}")


def save(path: Path, pieces: Iterable[str]) -> None:
    """Write a file atomically."""
    if path.exists() and not path.is_file():
        # A pipe or a device must not be replaced.
        with path.open("w", encoding="utf-8") as stream:
            stream.writelines(pieces)
        return
    with _temp_file_for(path.resolve()) as fd:
        with open(fd, "w", encoding="utf-8", closefd=False) as stream:
            stream.writelines(pieces)
        os.fsync(fd)


@contextlib.contextmanager
def _temp_file_for(path: Path) -> Iterator[int]:
    # It names every project, so it is private, or has the old file's mode.
    fd, name = tempfile.mkstemp(dir=path.parent, prefix=".bayplan-")
    try:
        if path.exists():
            os.fchmod(fd, path.stat().st_mode & 0o777)
        yield fd
        os.replace(name, path)
    finally:
        os.close(fd)
        Path(name).unlink(missing_ok=True)
