"""The table of daemons: their commands, environments and order."""

import getpass
import os

from .install import RABBIT_BIN
from .processes import Daemon
from .settings import (
    BIN,
    CONF,
    DATA,
    ENGINE,
    ENGINE_PYTHON,
    ETC,
    LOG,
    LOOPBACK,
    SOURCE,
    STATE,
    VENV,
)

NAMES, STORES, IDENTITY, APIS, WORKERS, COMPUTES, BAYPLAN = range(7)
# What runs each API, where `Settings.eventlet_apis` holds.
OLDER_APIS = {
    "keystone": "keystone.server.wsgi:initialize_public_application@{port}",
    "placement": "placement.wsgi:init_application@{port}",
    "glance": "glance-api",
    "neutron": "neutron-server",
    "nova-api": "nova-api-os-compute",
    "heat-api": "heat-api",
    "cinder-api": "cinder-api",
}


def base_env():
    """A small environment: the caller's OS_* and proxy settings stay out."""
    return {
        "PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(STATE),
        "TMPDIR": str(STATE / "tmp"),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONPATH": f"{SOURCE / 'inside'}:{CONF / 'site'}",
        "PYTHONUNBUFFERED": "1",
        "MALLOC_ARENA_MAX": "2",
        "OPENBLAS_NUM_THREADS": "1",
        # Where the WSGI applications look for files without a command line.
        "OS_NOVA_CONFIG_DIR": str(VENV / "etc/nova"),
        "OS_GLANCE_CONFIG_DIR": str(CONF),
        "OS_PLACEMENT_CONFIG_DIR": str(CONF),
    }


def bayplan_env():
    return base_env() | {
        "PYTHONPATH": str(ENGINE),
        "OS_BAYPLAN_CONFIG_DIR": str(CONF),
    }


def rabbit_env(settings):
    return base_env() | {
        "HOME": str(DATA / "rabbitmq"),  # holds the Erlang cookie
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(settings.port("epmd")),
        "ERL_AFLAGS": (
            "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
        ),
        "RABBITMQ_NODENAME": "lab@localhost",
        "RABBITMQ_DIST_PORT": str(settings.port("erlang")),
        "RABBITMQ_CTL_DIST_PORT_MIN": str(settings.port("erlang-cli")),
        "RABBITMQ_CTL_DIST_PORT_MAX": str(settings.port("erlang-cli")),
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": str(CONF / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(
            CONF / "rabbitmq-advanced.config"
        ),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(CONF / "rabbitmq-plugins"),
        "RABBITMQ_MNESIA_BASE": str(DATA / "rabbitmq"),
        "RABBITMQ_LOG_BASE": str(LOG),
        "RABBITMQ_LOGS": "-",
        # No busy waiting: it costs a good part of a core at idle.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
            "+sbwt none +sbwtdcpu none +sbwtdio none"
        ),
    }


def config_paths(project, *narrower, nova_file="nova-database.conf", more=()):
    """Generated files, then drop-in folders, in the order they override."""
    files = [
        CONF
        / ("glance-api.conf" if project == "glance" else f"{project}.conf")
    ]
    if project == "nova":
        files.append(CONF / nova_file)
    folders = [
        ETC / f"{name}.conf.d" for name in dict.fromkeys((project, *narrower))
    ]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return (*files, *more, *folders)


def scheduler_paths(settings):
    more = [CONF / "bayplan-filter.conf"] if settings.bayplan else []
    return config_paths("nova", "nova-scheduler", more=more)


def _heat_engine_paths(settings):
    more = [CONF / "bayplan-heat.conf"] if settings.bayplan else []
    return config_paths("heat", "heat-engine", more=more)


def _bayplan_source(settings):
    """What runs it is restarted when it changes."""
    return sorted(ENGINE.glob("bayplan/**/*.py")) if settings.bayplan else []


def _naming(paths):
    for path in paths:
        yield from ("--config-dir" if path.is_dir() else "--config-file", path)


def command(target, paths, *arguments):
    """The command line that runs a console script or a WSGI application."""
    argv = [BIN / "python", "-m", "lab_launch", target]
    return [*argv, *_naming(paths), *arguments]


def _broker_and_database(settings):
    env, port = base_env(), settings.port
    return [
        Daemon(
            "epmd",
            NAMES,
            ["epmd", "-address", LOOPBACK, "-port", port("epmd")],
            env,
            port=port("epmd"),
        ),
        Daemon(
            "rabbitmq",
            STORES,
            [RABBIT_BIN / "rabbitmq-server"],
            rabbit_env(settings),
            port=port("rabbitmq"),
            files=(CONF / "rabbitmq.conf",),
        ),
        Daemon(
            "mariadb",
            STORES,
            ["mariadbd", f"--defaults-file={CONF / 'mariadb.cnf'}"],
            env,
            port=port("mariadb"),
            files=(CONF / "mariadb.cnf", CONF / "mariadb-init.sql"),
        ),
    ]


def _openstack(settings):
    env, port = base_env(), settings.port

    def api(name, module, stage=APIS):
        paths = config_paths(name.split("-")[0], name)
        older = settings.eventlet_apis
        target = OLDER_APIS[name] if older else module + "@{port}"
        return Daemon(
            name,
            stage,
            command(target.format(port=port(name)), paths),
            env,
            port=port(name),
            files=paths,
        )

    def worker(name, topic, stage=WORKERS, paths=None, source=()):
        paths = paths or config_paths(name.split("-")[0], name)
        return Daemon(
            name,
            stage,
            command(name, paths),
            env,
            ready_text=f"lab: serving RPC topic <{topic}>",
            files=(*paths, *source),
        )

    def compute(host):
        name = f"compute-{host}"
        paths = config_paths(
            "nova", "nova-compute", name, nova_file=f"{name}.conf"
        )
        return Daemon(
            name,
            COMPUTES,
            command("nova-compute", paths),
            env,
            ready_text="lab: serving RPC topic <compute>",
            files=(*paths, *sorted(SOURCE.glob("inside/virt/*.py"))),
        )

    def conductor(cell):
        name = f"nova-conductor-{cell}"
        paths = config_paths(
            "nova", "nova-conductor", name, nova_file=f"nova-{cell}.conf"
        )
        return Daemon(
            name,
            WORKERS,
            command("nova-conductor", paths),
            env,
            ready_text="lab: serving RPC topic <conductor>",
            files=paths,
        )

    def with_plug_in(name, topic, paths):
        return worker(name, topic, WORKERS, paths, _bayplan_source(settings))

    table = [
        Daemon(
            "memcached",
            STORES,
            [
                "memcached",
                "-l",
                LOOPBACK,
                "-p",
                port("memcached"),
                "-U",
                0,
                "-t",
                1,
                "-u",
                getpass.getuser(),
            ],
            env,
            port=port("memcached"),
        ),
        api("keystone", "keystone.wsgi.api", IDENTITY),
        api("placement", "placement.wsgi.api"),
        api("glance", "glance.wsgi.api"),
        api("neutron", "neutron.wsgi.api"),
        api("nova-api", "nova.wsgi.osapi_compute"),
        api("heat-api", "heat.wsgi.api"),
        worker("nova-conductor", "conductor"),
        *(conductor(cell.name) for cell in settings.separate_cells),
        with_plug_in("nova-scheduler", "scheduler", scheduler_paths(settings)),
        with_plug_in("heat-engine", "engine", _heat_engine_paths(settings)),
    ]
    if settings.cinder:
        table += [
            api("cinder-api", "cinder.wsgi.api"),
            worker("cinder-scheduler", "cinder-scheduler"),
            # Later, or the scheduler misses its first capacity report.
            worker("cinder-volume", "cinder-volume.controller@lab", COMPUTES),
        ]
    return table + [compute(host.name) for host in settings.hosts]


def _bayplan(settings):
    conf, source = CONF / "bayplan.conf", _bayplan_source(settings)
    paths = config_paths("bayplan", "bayplan-engine")
    engine = [ENGINE_PYTHON, "-m", "bayplan.cmd.engine", *_naming(paths)]
    api = [
        *(ENGINE_PYTHON, "-m", "gunicorn", "--threads=16"),
        f"--bind={settings.address('bayplan-api')}",
        "bayplan.wsgi.api:application",
    ]
    return [
        Daemon(
            "bayplan-engine",
            BAYPLAN,
            engine,
            bayplan_env(),
            ready_text="Ready, with",
            files=(*paths, *scheduler_paths(settings), *source),
        ),
        Daemon(
            "bayplan-api",
            BAYPLAN,
            api,
            bayplan_env(),
            port=settings.port("bayplan-api"),
            files=(conf, *source),
        ),
    ]


def daemons(settings):
    """Every daemon of this lab, by name, in starting order."""
    table = _broker_and_database(settings)
    if settings.openstack:
        table += _openstack(settings)
    if settings.bayplan:
        table += _bayplan(settings)
    return {
        daemon.name: daemon for daemon in sorted(table, key=lambda d: d.stage)
    }
