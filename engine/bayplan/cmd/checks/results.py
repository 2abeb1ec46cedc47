"""A check yields what it finds wrong, and passes by yielding nothing."""

from collections.abc import Callable, Iterator

from oslo_config import cfg
from oslo_upgradecheck.upgradecheck import Code, Result

from bayplan.cmd.checks.installation import Installation
from bayplan.conf import sources
from bayplan.model.errors import InvalidInput, Unavailable

Findings = Iterator[Result]
Check = Callable[[Installation], Findings]


def failure(text: str) -> Result:
    return Result(Code.FAILURE, text)


def warning(text: str) -> Result:
    return Result(Code.WARNING, text)


def result(check: Check, installation: Installation) -> Result:
    found = list(_with_errors(check(installation)))
    if not found:
        return Result(Code.SUCCESS)
    return Result(
        max(each.code for each in found),
        " ".join(f"{each.details}." for each in found),
    )


def _with_errors(findings: Findings) -> Findings:
    """Report an error as a finding, so that such a check never passes."""
    try:
        with sources.reading():
            try:
                yield from findings
            except cfg.NoSuchOptError:
                # Its name may be a part of a password.
                raise Unavailable(
                    "a value refers with $ to an option that only its own "
                    "service knows"
                ) from None
    except Unavailable as error:
        yield warning(f"Not checked: {error}")
    except InvalidInput as error:
        yield failure(f"Not checked: {error}")
