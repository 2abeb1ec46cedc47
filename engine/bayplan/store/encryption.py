"""Keeps user data and hidden parameters out of backups and the SQL log."""

import logging
import weakref

import sqlalchemy as sa
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from oslo_config import cfg

from bayplan.model.errors import InvalidInput, Unavailable

OPTION = "[security] encryption_keys"
# Fernet's version, in base64. A compressed document starts otherwise.
_ENCRYPTED = b"g"

# By dialect, since that is all a column type knows about its database.
_ciphers = weakref.WeakKeyDictionary[sa.Dialect, MultiFernet | None]()


class Keys:
    """The configured keys, if any. The first encrypts, and any decrypts."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        keys = conf.security.encryption_keys if "security" in conf else []
        try:
            self._cipher = MultiFernet(map(Fernet, keys)) if keys else None
        except ValueError:
            raise InvalidInput(
                f"{OPTION}: each must be 32 bytes, in URL-safe base64"
            ) from None
        logging.getLogger("sqlalchemy.engine.Engine").addFilter(_hide_values)

    def __bool__(self) -> bool:
        return self._cipher is not None

    def use_on(self, connection: sa.Connection) -> None:
        _ciphers[connection.dialect] = self._cipher


class Secret(sa.TypeDecorator[bytes]):
    """A column of documents that are encrypted, where there are keys."""

    impl: sa.types.TypeEngine[bytes] = sa.LargeBinary()
    cache_ok = True

    def __init__(self, impl: sa.types.TypeEngine[bytes]) -> None:
        self.impl = impl

    def process_bind_param(
        self, value: bytes | None, dialect: sa.Dialect
    ) -> bytes | None:
        cipher = _ciphers.get(dialect)
        return cipher.encrypt(value) if cipher and value else value

    def process_result_value(
        self, value: bytes | None, dialect: sa.Dialect
    ) -> bytes | None:
        if not (value and value.startswith(_ENCRYPTED)):
            return value
        try:
            if cipher := _ciphers.get(dialect):
                return cipher.decrypt(value)
        except InvalidToken:
            pass
        raise Unavailable(
            f"the database has a document that none of {OPTION} opens"
        )


def _hide_values(record: logging.LogRecord) -> bool:
    """Drop the log records that hold a statement's parameters or rows."""
    return not str(record.msg).endswith("%r")
