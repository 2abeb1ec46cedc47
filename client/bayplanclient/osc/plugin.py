"""What python-openstackclient asks of a plug-in."""

import argparse
from typing import Any

API_NAME = "bayplan"
API_VERSION_OPTION = "os_bayplan_api_version"
DEFAULT_API_VERSION = "1"
API_VERSIONS = ("1", "1.0")


def make_client(manager: Any) -> Any:
    # Imported late, since every `openstack` command loads this module.
    from bayplanclient import sdk

    return sdk.client(manager.sdk_connection)


def build_option_parser(
    parser: argparse.ArgumentParser,
) -> argparse.ArgumentParser:
    return parser
