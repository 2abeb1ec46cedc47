"""Bounds on what one stack may cost to read. Heat's defaults are lower."""

from bayplan.formats.heat.faults import TooLarge

MAX_TEMPLATE_CHARACTERS = 4 << 20
MAX_DEPTH = 100
MAX_NESTED_STACKS = 10
MAX_RESOURCES = 10_000
MAX_STEPS = 2_000_000
CHARACTERS_PER_STEP = 128

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


class Meter:
    """Counts work before it is done, to stop templates that expand hugely."""

    def __init__(self) -> None:
        self.steps = 0
        self._resources = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TooLarge(
                f"the stack expands past the limit of {MAX_STEPS:,} values"
            )

    def spend_text(self, characters: int) -> None:
        self.spend(characters // CHARACTERS_PER_STEP)

    def weigh(self, value: object) -> int:
        """Count the cost of walking a value, and return that cost."""
        before, level = self.steps, [value]
        self.spend(1)
        for _ in range(MAX_DEPTH + 1):
            below: list[object] = []
            for each in level:
                if isinstance(each, str):
                    self.steps += len(each) // CHARACTERS_PER_STEP
                elif isinstance(each, list | dict):
                    self.spend(len(each))
                    below += each
                    if isinstance(each, dict):
                        below += each.values()
            if not (level := below):
                self.spend(0)
                return self.steps - before
        raise TooLarge(TOO_DEEP)

    def add_resources(self, count: int) -> None:
        self._resources += count
        if self._resources > MAX_RESOURCES:
            raise TooLarge(
                f"more than the limit of {MAX_RESOURCES:,} resources, nested "
                "ones included"
            )
