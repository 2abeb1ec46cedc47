"""Options of the HTTP API."""

from oslo_config import cfg

OPTIONS: dict[str, list[cfg.Opt]] = {
    "api": [
        cfg.HostAddressOpt(
            "bind_host",
            default="127.0.0.1",
            help="The address that bayplan-api listens on. It speaks plain "
            "HTTP, so put a proxy with TLS in front of it.",
        ),
        cfg.PortOpt("bind_port", default=9797, help="Its port."),
        cfg.IntOpt(
            "threads",
            default=32,
            min=1,
            max=1024,
            help="How many requests bayplan-api answers at once.",
        ),
        cfg.IntOpt(
            "max_body_size",
            default=4 * 2**20,
            min=1024,
            help="The largest body of a request, in bytes.",
        ),
        cfg.FloatOpt(
            "timeout",
            default=30.0,
            min=0.1,
            max=3600,
            help="Seconds to wait for the engine, besides a request's "
            "time_limit.",
        ),
    ],
}
