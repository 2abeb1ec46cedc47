"""bayplan-status: finds the mistakes that would otherwise fail silently."""

import sys
from collections.abc import Callable, Sequence

from oslo_config import cfg
from oslo_upgradecheck import upgradecheck

from bayplan.cmd.checks import api, engine, hardware, heat, nova, results
from bayplan.cmd.checks.installation import Installation
from bayplan.conf import opts
from bayplan.model.errors import InvalidInput
from bayplan.store import database

_OPTIONS = [
    cfg.MultiStrOpt(
        "nova-config",
        default=[],
        metavar="PATH",
        help="A configuration file or directory of Nova's; may be repeated. "
        "By default, those that nova-scheduler would find.",
    ),
    cfg.MultiStrOpt(
        "heat-config",
        default=[],
        metavar="PATH",
        help="Likewise for Heat. By default, those that heat-engine would "
        "find.",
    ),
    cfg.BoolOpt(
        "filter",
        dest="check_filter",
        default=True,
        help="Check Bayplan's Nova filter. Give --nofilter if the cloud is "
        "meant to run without it.",
    ),
    cfg.BoolOpt(
        "heat",
        dest="check_heat",
        default=True,
        help="Check Bayplan's Heat plug-in. Give --noheat if the cloud is "
        "meant to run without it.",
    ),
]

# Each with the option that can leave it out.
_CHECKS: list[tuple[str, results.Check, str | None]] = [
    ("Database schema", engine.schema, None),
    ("Nova notifications", nova.notifications, None),
    ("Nova queue settings", nova.queues, None),
    ("Scheduler settings", nova.scheduler_model, None),
    ("NUMA cells and PCI devices", hardware.sources, None),
    ("Nova filter", nova.filter_enabled, "check_filter"),
    ("Nova filter's way to the engine", nova.filter_link, "check_filter"),
    ("Nova placement results", nova.placement_results, "check_filter"),
    ("Exclusive hosts", nova.isolation, None),
    ("Heat options", heat.engine_options, "check_heat"),
    ("Heat plug-in", heat.plugin_loaded, "check_heat"),
    ("Heat plug-in's way to the engine", heat.plugin_link, "check_heat"),
    ("HTTP API", api.reachable, None),
    ("Delegation", api.delegation, None),
]


class _Checks(upgradecheck.UpgradeCommands):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def check(self) -> upgradecheck.Code:
        conf = self._conf
        installation = Installation(conf, conf.nova_config, conf.heat_config)
        self._upgrade_checks = tuple(
            (name, _bound(check, installation))
            for name, check, option in _CHECKS
            if option is None or conf[option]
        )
        return super().check()


def _bound(
    check: results.Check, installation: Installation
) -> Callable[..., upgradecheck.Result]:
    return lambda commands: results.result(check, installation)


def main(argv: Sequence[str] | None = None) -> int:
    conf = opts.new_conf()
    database.register_options(conf)
    conf.register_cli_opts(_OPTIONS)
    upgradecheck.register_cli_options(conf, _Checks(conf))
    try:
        opts.parse(conf, sys.argv[1:] if argv is None else argv)
        if conf.command.check != "check":
            raise InvalidInput("the only command is 'upgrade check'")
    except InvalidInput as error:
        print(f"bayplan-status: {error}", file=sys.stderr)
        return 2
    # The library reads --json here. Its main() would not check our options.
    upgradecheck.CONF = conf
    return upgradecheck.run(conf)


if __name__ == "__main__":
    sys.exit(main())
