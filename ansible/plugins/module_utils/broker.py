"""Reaches the engine over RPC, which needs the bayplan package."""

import contextlib
import os
import uuid
from collections.abc import Iterator

from bayplan.cli import remote
from bayplan.formats import Doc, loading, manifest
from bayplan.formats import run as run_format
from bayplan.formats.text import plans, runs
from bayplan.model.deployment import DEFAULT_PROJECT, Deployment
from bayplan.model.errors import BayplanError, NotFound, Unavailable
from bayplan.model.ledger import Ledger

ERRORS = (BayplanError,)
# How often a call whose answer was lost is repeated, with its key.
_REPEATS = 2


@contextlib.contextmanager
def reach(options: Doc, overrides: Doc) -> Iterator["Target"]:
    wanted = _wanted(options, overrides)
    project = (
        options["project"]
        or os.environ.get("OS_PROJECT_ID")
        or os.environ.get("OS_PROJECT_NAME")
        or None
    )
    with remote.reach(
        [options["config_file"]] if options["config_file"] else (),
        region=options["region"],
        transport_url=options["transport_url"],
    ) as engine:
        yield Target(engine, wanted, project)


def _wanted(options: Doc, overrides: Doc) -> Deployment:
    """Read it here, so that a mistake in a file is given with its line."""
    if not options["src"]:
        doc = (options["manifest"] or {}) | overrides
        return manifest.read(doc, DEFAULT_PROJECT)
    file = loading.open_file(options["src"], loading.MANIFEST_LIMITS)
    doc = file.doc | overrides if isinstance(file.doc, dict) else file.doc
    with file.blamed():
        return manifest.read(doc, DEFAULT_PROJECT, file.name)


class Target:
    def __init__(
        self, engine: remote.Engine, wanted: Deployment, project: str | None
    ) -> None:
        self._engine, self._wanted, self._project = engine, wanted, project

    def apply(self, arguments: Doc) -> Doc:
        key = str(uuid.uuid4())

        def call() -> Doc:
            plan: Doc = dict(
                self._engine.client.apply(
                    self._engine.context,
                    manifest.write_to_apply(self._wanted),
                    key=key,
                    project=self._project,
                    **arguments,
                )
            )
            return plan | {"text": list(plans.plan(plan))}

        for _ in range(_REPEATS):
            with contextlib.suppress(Unavailable):
                return call()
        return call()

    def follow(
        self, plan_id: str, delay: float, timeout: float
    ) -> Iterator[Doc]:
        for run in self._engine.follow(plan_id, delay, timeout):
            if not isinstance(run, Unavailable):
                text, at_rest = list(runs.run(run)), run_format.at_rest(run)
                yield run | {"text": text, "at_rest": at_rest}

    def shown(self) -> Doc | None:
        try:
            found = self._engine.client.get_deployment(
                self._engine.context, self._wanted.name, project=self._project
            )
        except NotFound:
            return None
        return dict(found)

    def manifest_after(self, before: Doc) -> Doc | None:
        wanted, ledger = self._wanted, Ledger()
        if before:
            recorded = manifest.read(before, wanted.project)
            ledger = ledger.with_deployments(recorded)
        return {} if wanted.absent else manifest.write(ledger.counted(wanted))

    def unchecked(self, plan: Doc) -> list[str]:
        return plans.unchecked(plan)
