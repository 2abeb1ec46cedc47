"""One seeded series of cases, under one configuration of Nova."""

import contextlib
import random

from tests.differential.cases import Cases
from tests.differential.cloud import Cloud
from tests.differential.configurations import Configured
from tests.differential.engine import Bayplan
from tests.differential.nova import Nova


def compare(lab, configuration, count, seed):
    """Yield at least `count` comparisons. The last are of a failed host."""
    choices = random.Random(f"{configuration} {seed}")
    nova = Nova(lab)
    with contextlib.ExitStack() as stack:
        configured = stack.enter_context(Configured(lab, configuration))
        cloud = stack.enter_context(
            Cloud(lab, nova, choices, configured.unified_limits)
        )
        bayplan = stack.enter_context(Bayplan(lab, configured.files))
        cases = Cases(lab, cloud, nova, bayplan, choices, configured)
        while count > 0:
            for comparison in cases.any():
                count -= 1
                yield comparison
        yield from cases.repair()
