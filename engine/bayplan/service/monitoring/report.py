"""The Guru Meditation report."""

import functools
import importlib.metadata
import types
from collections.abc import Sequence

from oslo_config import cfg
from oslo_reports import opts
from oslo_reports.generators.conf import ConfigReportGenerator
from oslo_reports.guru_meditation_report import TextGuruMeditation
from oslo_reports.models.with_default_views import ModelWithDefaultViews

from bayplan.formats import Doc
from bayplan.service.leadership.candidate import Candidate
from bayplan.service.monitoring import health

_VERSION = types.SimpleNamespace(
    vendor_string=lambda: "Bayplan",
    product_string=lambda: "bayplan-engine",
    version_string_with_package=lambda: importlib.metadata.version("bayplan"),
)


def on_signal(conf: cfg.ConfigOpts, candidates: Sequence[Candidate]) -> None:
    opts.set_defaults(conf)
    for each in candidates:
        TextGuruMeditation.register_section(
            f"Region {each.region}", functools.partial(_state, each)
        )
        # The stock section has the global options, which we do not use.
        TextGuruMeditation.register_section(
            f"Options of {each.region}", ConfigReportGenerator(each.conf)
        )
    TextGuruMeditation.setup_autorun(_VERSION, "bayplan-engine", conf=conf)


def _state(candidate: Candidate) -> ModelWithDefaultViews:
    """Report only counts and ids, since a manifest may hold user data."""
    doc: Doc = health.of(candidate)
    if engine := candidate.engine:
        runs = engine.region.last_known.runs.values()
        doc |= {
            "tracker": engine.tracker.status(),
            "holds": len(engine.region.last_known.holds),
            "runs": {run.id: run.status.value for run in runs},
        }
    return ModelWithDefaultViews(doc)
