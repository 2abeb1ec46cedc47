"""One host's cells and devices in CP-SAT's model of moves.

An arriving server may take any cells, where Nova would choose. So what has no
solution here has none in Nova, while a solution may still fail there.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from ortools.sat.python import cp_model

from bayplan.model.hardware import devices, fit
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest, PageSize, PciRequest
from bayplan.model.hardware.host import Hardware, PciPolicy
from bayplan.model.hardware.state import HardwareState

_Sum = cp_model.LinearExpr.sum
_Count = cp_model.LinearExpr | int
# Stands for a cell's dedicated CPUs, beside the sizes of its pages.
_CPUS = "cpus"


class HostCells:
    """Add who arrives and who has left, and then `limit` their sum."""

    def __init__(self, model: cp_model.CpModel, state: HardwareState) -> None:
        self._model, self._usage = model, state.usage
        self._hardware = state.hardware or Hardware()
        # By the position of a pool, or by a cell's id and what it has.
        self._changes: dict[Hashable, list[_Count]] = defaultdict(list)

    def leave(self, claim: Claim, gone: _Count) -> None:
        smallest = {
            c.id: c.pages[0].size_kb for c in self._hardware.cells if c.pages
        }
        for part in claim.cells:
            self._changes[part.cell, _CPUS].append(-len(part.cpus) * gone)
            size_kb = part.page_kb or smallest.get(part.cell)
            self._changes[part.cell, size_kb].append(-part.ram_mb * gone)
        for pool in claim.pci:
            self._changes[pool].append(-gone)

    def arrive(
        self, guest: Guest, there: _Count, kept: int | PageSize | None
    ) -> None:
        """`kept` is a page size that its first cell must have."""
        parts: dict[int, list[_Count]] = defaultdict(list)
        for at, wanted in enumerate(guest.cells):
            cpus, choices = wanted.pinned + (guest.emulator and not at), []
            page = (None if at else kept) or guest.page or PageSize.SMALL
            for cell in self._hardware.cells:
                sizes = fit.page_sizes(cell, page)
                # Other servers may overcommit memory.
                counted = guest.page or (guest.pinned and cell.pages)
                enough = wanted.shared <= len(cell.shared)
                for size_kb in (sizes if counted else [0]) if enough else ():
                    choices.append(chosen := self._model.new_bool_var(""))
                    parts[cell.id].append(chosen)
                    self._changes[cell.id, _CPUS].append(cpus * chosen)
                    memory = self._changes[cell.id, size_kb]
                    memory.append(wanted.ram_mb * chosen)
            self._model.add(_Sum(choices) == there)
        inside = {cell: _Sum(chosen) for cell, chosen in parts.items()}
        for taken in inside.values() if len(guest.cells) > 1 else ():
            self._model.add(taken <= 1)
        for request in guest.pci:
            self._serve(request, there, inside)

    def limit(self) -> None:
        hardware, usage = self._hardware, self._usage
        free: dict[Hashable, int] = {
            at: pool.count - usage.pci[at]
            for at, pool in enumerate(hardware.pci)
        }
        for cell, used in zip(hardware.cells, usage.cells, strict=True):
            free[cell.id, _CPUS] = len(used.free_cpus(cell))
            for size_kb, kb in used.free_kb(cell).items():
                free[cell.id, size_kb] = kb // 1024
        for what, changes in self._changes.items():
            if what in free:
                self._model.add(_Sum(changes) <= max(0, free[what]))

    def _serve(
        self, request: PciRequest, there: _Count, inside: Mapping[int, _Count]
    ) -> None:
        socket_of = {cell.id: cell.socket for cell in self._hardware.cells}
        policy, counts = request.policy, []
        for at, pool in enumerate(self._hardware.pci):
            if not devices.serves(pool, request):
                continue
            counts.append(n := self._model.new_int_var(0, request.count, ""))
            self._changes[at].append(n)
            anywhere = policy is PciPolicy.PREFERRED or (
                policy is PciPolicy.LEGACY and pool.cell is None
            )
            if inside and not anywhere:
                near = [
                    taken
                    for cell, taken in inside.items()
                    if cell == pool.cell
                    or (
                        policy is PciPolicy.SOCKET
                        and pool.cell in socket_of
                        and socket_of[cell] == socket_of[pool.cell]
                    )
                ]
                self._model.add(n <= request.count * _Sum(near))
        self._model.add(_Sum(counts) == request.count * there)
