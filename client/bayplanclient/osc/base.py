"""What the commands share: output, failures and exit statuses."""

import abc
import argparse
import enum
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from keystoneauth1 import exceptions as keystone_errors
from openstack import exceptions as sdk_errors
from osc_lib import exceptions as osc_errors
from osc_lib.command import command

from bayplanclient import errors, sdk
from bayplanclient.errors import Doc
from bayplanclient.osc import options

TEXT = "text"

_USER_ERRORS = (
    errors.InvalidInput,
    errors.NotFound,
    errors.Conflict,
    errors.Forbidden,
    keystone_errors.AuthPluginException,
    keystone_errors.Unauthorized,
    osc_errors.CommandError,
    sdk_errors.ConfigException,
)


class Exit(enum.IntEnum):
    OK = 0
    REFUSED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    FAILED = 4


EXITS = {
    "planned": Exit.OK,
    "unchanged": Exit.OK,
    "refused": Exit.REFUSED,
    "partial": Exit.REFUSED,
    "undecided": Exit.UNDECIDED,
}


class Declined(Exception):
    """The person at the terminal did not say yes."""


def escaped(value: object) -> str:
    """Escape any character that could move the cursor or disguise a line."""
    return "".join(
        c if c.isprintable() else ascii(c)[1:-1] for c in str(value)
    )


def is_id(word: str) -> bool:
    try:
        return str(uuid.UUID(word)) == word.lower()
    except ValueError:
        return False


def project_of(doc: Doc) -> object:
    return doc.get("project_name") or doc["project"]


def _cell(args: argparse.Namespace, value: object) -> object:
    if args.formatter != "table":
        return value
    if isinstance(value, dict | list):
        return json.dumps(value, indent=1)
    return "" if value is None else escaped(value)


class Command(command.Command):
    """A command that reports a failure as one line and an exit status."""

    # Left to the shell, a failure to sign in would exit 1, as a refusal does.
    auth_required = False
    # The names of its options, from `options.SENT` and `options.LOCAL`.
    takes: ClassVar[Sequence[str]] = ()
    status = Exit.OK

    @property
    def client(self) -> sdk.Proxy:
        manager: Any = self.app.client_manager
        found: sdk.Proxy = manager.bayplan
        return found

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.allow_abbrev = False
        self.add_arguments(parser)
        for name in self.takes:
            flags, more = (options.SENT | options.LOCAL)[name]
            parser.add_argument(*flags, dest=name, **more)
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add what is not in `takes`."""

    def sent(self, args: argparse.Namespace, *but: str) -> Doc:
        return {
            name: getattr(args, name)
            for name in self.takes
            if name in options.SENT
            and name not in but
            and getattr(args, name) is not None
        }

    def run(self, parsed_args: argparse.Namespace) -> int:
        try:
            self.auth_required = True
            self.app.prepare_to_run_command(self)
            super().run(parsed_args)
        except BrokenPipeError:
            raise
        except Declined as error:
            self.tell(str(error))
            return Exit.REFUSED
        except Exception as error:
            self.log.debug("The command failed", exc_info=True)
            self.tell(f"{error}{self._advice(error)}")
            theirs = isinstance(error, _USER_ERRORS)
            return Exit.BAD_INPUT if theirs else Exit.FAILED
        return self.status

    def _advice(self, error: Exception) -> str:
        if isinstance(error, errors.Unavailable) and error.key:
            return (
                ". The call may yet take effect; repeat it with "
                f"--key {error.key}"
            )
        if (
            isinstance(error, errors.DelegationRequired)
            and self.client.has_application_credential
        ):
            return (
                ". To hand Bayplan the application credential that you "
                "signed in with, and its secret, add --delegate-credential"
            )
        return ""

    def tell(self, message: str) -> None:
        self.note(f"bayplan: {message}")

    def note(self, line: str) -> None:
        print(escaped(line), file=self.app.stderr, flush=True)


class Lister(Command, command.Lister):
    # Each column is a key of the listed documents, or a function of one.
    columns: ClassVar[Sequence[tuple[str, str | Callable[[Doc], object]]]]

    @abc.abstractmethod
    def find(self, args: argparse.Namespace) -> Iterable[Doc]: ...

    def take_action(
        self, args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        rows = [
            [
                source.get(how) if isinstance(how, str) else how(source)
                for _, how in self.columns
            ]
            for source in self.find(args)
        ]
        # Numbers stay numbers, to be sorted as such.
        return [heading for heading, _ in self.columns], [
            [v if isinstance(v, int) else _cell(args, v) for v in row]
            for row in rows
        ]

    def produce_output(
        self, args: argparse.Namespace, names: Sequence[str], data: Any
    ) -> int:
        try:
            return super().produce_output(args, names, data)
        except ValueError as error:
            raise errors.InvalidInput(str(error)) from None


class ShowOne(Command, command.ShowOne):
    """Prints a document in the server's words, unless -f or -c is given."""

    _text: Sequence[str] = ()

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        (action,) = (a for a in parser._actions if a.dest == "formatter")
        action.choices = [*(action.choices or ()), TEXT]
        action.default = TEXT
        action.help = f"the output format, defaults to {TEXT}"
        return parser

    @abc.abstractmethod
    def fetch(self, args: argparse.Namespace) -> Doc:
        """Return the document, whose `text` is what remains to be printed."""

    def run(self, parsed_args: argparse.Namespace) -> int:
        worded = parsed_args.formatter == TEXT
        parsed_args.as_text = worded and not parsed_args.columns
        if worded:
            parsed_args.formatter = "table"
        return super().run(parsed_args)

    def take_action(
        self, args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        doc = self.fetch(args)
        self._text = doc.pop("text", ())
        return list(doc), [_cell(args, value) for value in doc.values()]

    def produce_output(
        self, args: argparse.Namespace, names: Sequence[str], data: Any
    ) -> int:
        if args.as_text:
            self.say(self._text)
            return 0
        try:
            return super().produce_output(args, names, data)
        except ValueError as error:
            raise errors.InvalidInput(str(error)) from None

    def say(self, lines: Iterable[str]) -> None:
        self.app.stdout.write("".join(f"{escaped(n)}\n" for n in lines))
        self.app.stdout.flush()

    def judged(self, plan: Doc) -> Doc:
        self.status = EXITS[plan["outcome"]]
        return plan
