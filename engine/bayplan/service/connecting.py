"""What a command needs in order to call the engine."""

from collections.abc import Sequence

from oslo_config import cfg
from oslo_context.context import RequestContext

from bayplan.conf import opts


def load_conf(
    config_files: Sequence[str] = (), config_dirs: Sequence[str] = ()
) -> cfg.ConfigOpts:
    conf = opts.new_conf()
    argv = [f"--config-file={path}" for path in config_files]
    argv += [f"--config-dir={path}" for path in config_dirs]
    opts.parse(conf, argv)
    return conf


def operator_context(user: str | None = None) -> RequestContext:
    """Whoever has the broker's password is trusted, as in all OpenStack."""
    return RequestContext(
        user_id=user, roles=["admin"], is_admin=True, overwrite=False
    )
