"""A client for commands, made from bayplan.conf."""

import contextlib
from collections.abc import Iterator, Sequence

from oslo_config import cfg
from oslo_context.context import RequestContext

from bayplan.client import DEFAULT_TIMEOUT, Client
from bayplan.model.errors import InvalidInput
from bayplan.service import bus, options


def load_conf(
    config_files: Sequence[str] = (), config_dirs: Sequence[str] = ()
) -> cfg.ConfigOpts:
    conf = options.new_conf()
    argv = [f"--config-file={path}" for path in config_files]
    argv += [f"--config-dir={path}" for path in config_dirs]
    options.parse(conf, argv)
    return conf


@contextlib.contextmanager
def connect(
    config_files: Sequence[str] = (),
    config_dirs: Sequence[str] = (),
    transport_url: str | None = None,
    region: str | None = None,
    timeout: float | None = None,
) -> Iterator[Client]:
    conf = load_conf(config_files, config_dirs)
    if region is not None:
        try:
            conf.set_override("region", region)
        except ValueError as error:
            raise InvalidInput(f"region: {error}") from None
    with options.reading():
        transport = bus.rpc_transport(conf, transport_url)
    try:
        yield Client(transport, conf.region, timeout or DEFAULT_TIMEOUT)
    finally:
        bus.within(0.5, transport.cleanup)


def operator_context() -> RequestContext:
    """Whoever has the broker's password is trusted, as in all OpenStack."""
    return RequestContext(roles=["admin"], is_admin=True, overwrite=False)
