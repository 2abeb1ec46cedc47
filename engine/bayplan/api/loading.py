"""Reads bayplan.conf, and connects the application to the broker."""

from collections.abc import Sequence
from wsgiref.types import WSGIApplication

from bayplan.conf import opts, sources

# Before oslo.messaging, so that it can choose oslo.service's backend.
from bayplan.messaging import transports

# isort: split
from keystoneauth1 import exceptions
from oslo_config import cfg
from oslo_log import log
from oslo_messaging import TransportURL

from bayplan.api import pipeline
from bayplan.model.errors import InvalidInput


def configure(argv: Sequence[str]) -> cfg.ConfigOpts:
    conf = opts.new_conf()
    log.register_options(conf)
    opts.parse(conf, argv)
    try:
        with sources.reading():
            log.setup(conf, opts.PROJECT)
    except (OSError, log.LogConfigError) as error:
        raise InvalidInput(f"cannot set up logging: {error}") from None
    return conf


def application(conf: cfg.ConfigOpts) -> WSGIApplication:
    with sources.reading():
        TransportURL(conf)  # registers the option
        pipeline.register_options(conf)
        # Left unset, each library would try this machine.
        origin = conf.get_location("transport_url")
        if not (origin and origin.location.is_user_controlled):
            raise InvalidInput("[DEFAULT] transport_url is not set")
        tokens = conf.keystone_authtoken
        if not (tokens.auth_type or tokens.auth_section):
            raise InvalidInput("[keystone_authtoken] auth_type is not set")
        try:
            return pipeline.build(conf, transports.rpc_transport(conf))
        except exceptions.AuthPluginException as error:
            raise InvalidInput(f"[keystone_authtoken]: {error}") from None
