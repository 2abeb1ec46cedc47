"""Commands for operators: hosts, audits, capacity and maintenance."""

import abc
import argparse
from collections.abc import Callable, Iterable

from bayplanclient import files
from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes, options

_MOVES = "apply", "time_limit", *options.MOVING, "key", "yes", *options.WAITING
_EMPTYING = "level", "allow_downtime", "awkward", "bend", *_MOVES


def _load(name: str) -> Callable[[Doc], str | None]:
    def cell(host: Doc) -> str | None:
        if name not in host["capacity"]:
            return None
        held = f"+{host['held'][name]}" if host["held"].get(name) else ""
        return f"{host['used'].get(name, 0)}{held}/{host['capacity'][name]}"

    return cell


def _topology(host: Doc) -> str:
    return " ".join(f"{k}={v}" for k, v in host["topology"].items())


class ListHosts(base.Lister):
    """List the hosts, with their load as used+held/capacity."""

    columns = (
        ("Name", "name"),
        ("State", "state"),
        ("Topology", _topology),
        ("Servers", "servers"),
        *((n, _load(n)) for n in ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_hosts()


class ShowHost(base.ShowOne):
    """Show a host, and what uses its capacity."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", metavar="HOST", help="its name")

    def fetch(self, args: argparse.Namespace) -> Doc:
        return self.client.get_host(args.host, with_text=True)


class Audit(base.ShowOne):
    """List broken rules, orphans and missing labels, and check headroom."""

    takes = "levels", "time_limit"

    def fetch(self, args: argparse.Namespace) -> Doc:
        doc = self.client.audit(with_text=True, **self.sent(args))
        if doc["violations"]:
            self.status = base.Exit.REFUSED
        return doc


class Capacity(base.ShowOne):
    """Count the servers of a flavor, or copies of a manifest, that fit."""

    takes = (
        *("flavor", "zones", "image", "boot_from_volume"),
        *("want", "project", "time_limit"),
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_manifest(parser, nargs="?")

    def fetch(self, args: argparse.Namespace) -> Doc:
        manifest = {} if args.file is None else files.manifest(args.file)
        sent = manifest | self.sent(args)
        return self.client.capacity(with_text=True, **sent)


class _Move(changes.Change):
    @abc.abstractmethod
    def move(self, args: argparse.Namespace, **sent: object) -> Doc: ...

    def fetch(self, args: argparse.Namespace) -> Doc:
        if args.apply:
            plan = self.request(args, self.move, args, **self.sent(args))
            return self.carry_out(args, plan)
        sent = self.sent(args)
        return self.judged(self.move(args, with_text=True, **sent))


class _OfHosts(_Move):
    nargs = "+"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "names",
            metavar="HOST",
            nargs=self.nargs,
            help="a host or, with --level, a domain",
        )


class Drain(_OfHosts):
    """Plan the moves that empty some hosts, or whole racks."""

    takes = _EMPTYING

    def move(self, args: argparse.Namespace, **sent: object) -> Doc:
        return self.client.drain(hosts=args.names, **sent)


class Undrain(_OfHosts):
    """Give drained hosts back, start their servers and mend bent rules."""

    takes = "level", "allow_downtime", *_MOVES

    def move(self, args: argparse.Namespace, **sent: object) -> Doc:
        return self.client.undrain(hosts=args.names, **sent)


class Repair(_Move):
    """Plan the moves that evacuate down hosts and fix broken rules."""

    takes = "hosts", "rules", "allow_downtime", *_MOVES

    def move(self, args: argparse.Namespace, **sent: object) -> Doc:
        return self.client.repair(**sent)


class Rebalance(_Move):
    """Plan moves that free whole hosts, make room, or even the load."""

    takes = "aim", "flavor", "project", "max_moves", *_MOVES

    def move(self, args: argparse.Namespace, **sent: object) -> Doc:
        return self.client.rebalance(**sent)


class Campaign(_OfHosts):
    """Plan the waves in which hosts are emptied, maintained and given back."""

    nargs = "*"
    takes = (
        *("all_hosts", "max_hosts", "max_per", "within", "windows"),
        *("time_zone", "hook_timeout", "return_timeout", "notice"),
        *_EMPTYING,
    )

    def move(self, args: argparse.Namespace, **sent: object) -> Doc:
        if args.max_per:
            sent["max_per"] = dict(args.max_per)
        return self.client.maintain(hosts=args.names or None, **sent)
