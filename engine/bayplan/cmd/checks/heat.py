"""Checks of heat.conf, and of the Heat that runs."""

import ast
from collections.abc import Iterator
from pathlib import Path

from bayplan.cmd.checks import messaging
from bayplan.cmd.checks.installation import Installation
from bayplan.cmd.checks.results import Findings, failure, warning
from bayplan.model.heat_names import RULE_RESOURCE
from bayplan.openstack.api import Api

_MODULE = "bayplan.plugins.heat"
_MAPPING = "resource_mapping"


def engine_options(installation: Installation) -> Findings:
    if not installation.heat.stack_scheduler_hints:
        yield failure(
            "Nova cannot tell which stack a server is of: set Heat's "
            "[DEFAULT] stack_scheduler_hints = true"
        )
    if not installation.heat.convergence_engine:
        yield failure(
            "Heat's legacy engine never asks Bayplan: set Heat's [DEFAULT] "
            "convergence_engine = true"
        )


def plugin_loaded(installation: Installation) -> Findings:
    folders = installation.heat.plugin_dirs
    unread = []
    for folder in filter(None, folders):
        try:
            if any(map(_exports_mapping, _modules(Path(folder)))):
                yield from _plugin_running(installation)
                return
        except OSError:
            unread.append(folder)
    if unread:
        yield warning(f"Not checked: {', '.join(unread)} cannot be read")
    else:
        yield failure(
            f"No module in Heat's plugin_dirs ({', '.join(folders)}) says: "
            f"from {_MODULE} import {_MAPPING}"
        )


def _plugin_running(installation: Installation) -> Findings:
    """Ask the running Heat, as its release may be unknown on this host."""
    heat = Api(installation.cloud, "orchestration", "Heat")
    if not heat.exists():
        return
    if (found := heat.find(f"/resource_types/{RULE_RESOURCE}")) is None:
        yield warning(
            "The running Heat has not loaded the plug-in: restart heat-engine"
        )
        return
    with heat.parsing():
        support = found["support_status"]
        if support["status"] == "UNSUPPORTED":
            yield failure(
                f"{support['message']}. No stack is planned, and those with "
                "rules are refused"
            )


def _modules(folder: Path) -> Iterator[Path]:
    """Yield the files that Heat would import."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.is_dir():
            if path.name != "tests" and (path / "__init__.py").is_file():
                yield path / "__init__.py"
                yield from _modules(path)
        elif (
            path.suffix == ".py"
            and "." not in path.stem
            and path.stem not in ("__init__", "setup")
        ):
            yield path


def _exports_mapping(path: Path) -> bool:
    # Parsed, not imported: it is the operator's code, for Heat's Python.
    try:
        module = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return False
    return any(
        alias.name == (alias.asname or alias.name) == _MAPPING
        for statement in module.body
        if isinstance(statement, ast.ImportFrom)
        and statement.module == _MODULE
        for alias in statement.names
    )


def plugin_link(installation: Installation) -> Findings:
    yield from messaging.plugin_link(
        "Heat", installation.heat, installation.engine
    )
