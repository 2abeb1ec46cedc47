"""The configuration of MariaDB and RabbitMQ."""

import getpass

from .files import make_folder, option_lines, write_ini
from .settings import CONF, DATA, LOOPBACK, STATE

DATABASES = (
    "keystone",
    "placement",
    "glance",
    "neutron",
    "nova_api",
    "nova_cell0",
    "heat",
    "cinder",
    "bayplan",
)


def _mariadb(s):
    write_ini(
        "mariadb.cnf",
        {
            "mariadbd": {
                "user": getpass.getuser(),
                "datadir": DATA / "mariadb",
                "tmpdir": STATE / "tmp",
                # Relative, because a socket's path must be short.
                "socket": "mariadb.sock",
                "bind-address": LOOPBACK,
                "port": s.port("mariadb"),
                "skip-name-resolve": 1,
                "max_connections": 1000,
                "character-set-server": "utf8mb3",
                "collation-server": "utf8mb3_general_ci",
                # Commits survive a killed server, but not a power cut.
                "innodb_flush_log_at_trx_commit": 2,
                "innodb_doublewrite": 0,
                "innodb_file_per_table": 0,
                "innodb_flush_method": "nosync",
                "innodb_use_native_aio": 0,
                "debug-no-sync": 1,
                "init-file": CONF / "mariadb-init.sql",
            }
        },
    )
    (CONF / "mariadb-init.sql").write_text(
        f"CREATE USER IF NOT EXISTS lab@'{LOOPBACK}' "
        f"IDENTIFIED BY '{s.password}';\n"
        f"GRANT ALL ON *.* TO lab@'{LOOPBACK}' WITH GRANT OPTION;\n"
        "CREATE DATABASE IF NOT EXISTS spare CHARACTER SET utf8mb4;\n"
        + "".join(
            f"CREATE DATABASE IF NOT EXISTS {name};\n"
            for name in (*DATABASES, *(c.database for c in s.all_cells))
        )
    )


def _rabbitmq(s):
    make_folder(DATA / "rabbitmq")
    plugins, options = (
        "",
        {
            "listeners.tcp.1": s.address("rabbitmq"),
            "distribution.listener.interface": LOOPBACK,
            "default_user": "lab",
            "default_pass": s.password,
            "collect_statistics": "none",
        },
    )
    if not s.openstack:
        # Tests make a virtual host each, which rabbitmqctl is too slow for.
        plugins = "rabbitmq_management"
        options["management.tcp.ip"] = LOOPBACK
        options["management.tcp.port"] = s.port("rabbitmq-http")
    (CONF / "rabbitmq-plugins").write_text(f"[{plugins}].\n")
    (CONF / "rabbitmq.conf").write_text(option_lines(options))


def write_configuration(settings):
    _mariadb(settings)
    _rabbitmq(settings)
