"""Options that guard secrets and connections."""

from oslo_config import cfg

OPTIONS: dict[str, list[cfg.Opt]] = {
    "security": [
        cfg.BoolOpt(
            "verify_broker",
            default=True,
            help="With ``[oslo_messaging_rabbit] ssl``, check the broker's "
            "certificate and host name. Without the check, a man in the "
            "middle can learn the broker's password.",
        ),
        cfg.ListOpt(
            "encryption_keys",
            default=[],
            secret=True,
            help="Fernet keys for the user data and Heat templates in the "
            "database. The first encrypts, and any decrypts. With none, they "
            "are stored in the clear. Every engine needs the same list.",
        ),
    ]
}
