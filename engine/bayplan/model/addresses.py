"""Ranges of IP addresses."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True, slots=True)
class Span:
    """An inclusive range of addresses of one IP version."""

    first: Address
    last: Address

    def __str__(self) -> str:
        return f"{self.first}-{self.last}".removesuffix(f"-{self.first}")

    def __contains__(self, address: Address) -> bool:
        return address.version == self.version and (
            int(self.first) <= int(address) <= int(self.last)
        )

    def __iter__(self) -> Iterator[Address]:
        return (self.first + offset for offset in range(self.size))

    @property
    def version(self) -> int:
        return self.first.version

    @property
    def size(self) -> int:
        return int(self.last) - int(self.first) + 1
