"""A ConfigOpts that fails on a faulty source, and never quotes a secret."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from oslo_config import cfg
from stevedore import driver
from stevedore.exception import NoMatches

from bayplan.model.errors import InvalidInput

# How oslo.config names the file that a wrong value came from.
_LOCATION = re.compile(r"LocationInfo\(.*?, detail=(.*?)\)(?= is not valid)")


class Conf(cfg.ConfigOpts):
    def _open_source_from_opt_group(self, group_name: str) -> Any:
        """oslo.config would log the cause and go on with the defaults."""
        self.register_opt(cfg.StrOpt("driver"), group_name)
        name = self[group_name].driver or ""
        try:
            found: Any = driver.DriverManager(
                "oslo.config.driver",
                name,
                invoke_on_load=True,
                warn_on_missing_entrypoint=False,
            ).driver
            source = found.open_source_from_opt_group(self, group_name)
        except NoMatches:
            cause = f"no driver {name!r} is installed"
        except Exception as error:
            # Its text may quote a URL's password, or a line of the source.
            status = getattr(
                getattr(error, "response", None), "status_code", 0
            )
            cause = f"HTTP {status}" if status else type(error).__name__
        else:
            self._conceal_uri(group_name)
            return source
        raise cfg.Error(f"cannot read the source [{group_name}]: {cause}")

    def _conceal_uri(self, group_name: str) -> None:
        if "uri" in self[group_name]:
            self._get_opt_info("uri", group_name)["opt"].secret = True

    def _convert_value(self, value: Any, opt: cfg.Opt) -> Any:
        """oslo.config would take each letter of a variable for a value."""
        if opt.multi and isinstance(value, str):
            value = value.split()
        return super()._convert_value(value, opt)

    def _substitute(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super()._substitute(value, *args, **kwargs)
        except (cfg.NoSuchOptError, cfg.NoSuchGroupError):
            # What follows the $ may be the rest of a password.
            raise cfg.ConfigFileValueError(
                "a value has a $ that names no option; write $$ instead"
            ) from None


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turn the errors that oslo.config raises lazily into InvalidInput."""
    try:
        yield
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may have a password.
        where = str(error).partition(", ")[0]
        raise InvalidInput(f"configuration: {where}") from None
    except (cfg.Error, UnicodeError, IsADirectoryError) as error:
        plain = _LOCATION.sub(r"\1", str(error))
        raise InvalidInput(f"configuration: {plain}") from None


def parse_files(conf: cfg.ConfigOpts, paths: Sequence[str]) -> None:
    """Read another service's files and directories, later ones winning."""
    argv = []
    for path in map(os.path.expanduser, paths):
        if not os.access(path, os.R_OK):
            state = "cannot be read" if os.path.exists(path) else "is absent"
            raise InvalidInput(f"configuration: {path} {state}")
        kind = "dir" if os.path.isdir(path) else "file"
        argv.append(f"--config-{kind}={path}")
    # This process's environment is not that service's.
    conf(argv, default_config_files=[], default_config_dirs=[], use_env=False)
