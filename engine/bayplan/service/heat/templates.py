"""Reads tenants' templates so that no expression can block the engine."""

import json
import re
from collections.abc import Collection

from bayplan.formats import Doc, heat
from bayplan.model.errors import Busy, InvalidInput
from bayplan.model.stack import Stack
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.service.workers.pool import CutShort

# The word may be spelt with escapes, in a file that is still text.
_MAY_HAVE_YAQL = re.compile(r"yaql|\\\\[xuU]|!!binary|[yaq]\\\\\\[nr]")


def read(bundle: Doc, existing: Collection[str], budget: Budget) -> Stack:
    """Use a worker if need be: a regex or yaql can run for ever."""
    if not _MAY_HAVE_YAQL.search(json.dumps(bundle)):
        return heat.read(bundle, existing)
    try:
        found = budget.run(_in_a_worker, (bundle, list(existing)))
    except OutOfTime as cut:
        if isinstance(cut, CutShort) and cut.undecided.code == "busy":
            # Heat takes an invalid template as final.
            raise Busy(
                "no worker is free to read the template: try again later"
            ) from None
        raise InvalidInput(
            f"the template could not be read within {budget.seconds:.0f} s"
        ) from None
    if isinstance(found, InvalidInput):
        raise found
    return found


def _in_a_worker(
    job: tuple[Doc, list[str]], budget: Budget
) -> Stack | InvalidInput:
    try:
        return heat.read(*job)
    except InvalidInput as error:
        return InvalidInput(str(error))
