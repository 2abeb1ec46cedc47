"""What `forking` imports once, for all its programs."""

import gc
import importlib

for name in (
    "bayplan.cli.app",
    "bayplan.cli.remote",
    "bayplan.cmd.engine",
    "bayplan.cmd.manage",
    "bayplan.cmd.status",
    "bayplan.planner.placement.exact",
    "oslo_messaging._drivers.impl_rabbit",
    "sqlalchemy.dialects.mysql.pymysql",
    "sqlalchemy.dialects.sqlite",
    "tooz.drivers.mysql",
    # multiprocessing imports the test runner again in each fork.
    "stestr.subunit_runner.program",
):
    importlib.import_module(name)
# A collection would make each fork copy all these objects' pages.
gc.freeze()
