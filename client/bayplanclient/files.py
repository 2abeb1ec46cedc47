"""Reads a user's files as text. The server parses them."""

import json
import sys

from bayplanclient.errors import Doc, InvalidInput

STDIN = "-"
_MEBIBYTES = 16
_LONGEST_NAME = 255


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_text(path: str) -> str:
    """Read UTF-8, -16 or -32, with or without a BOM, and any line ends."""
    name, most = name_of(path), _MEBIBYTES << 20
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(most + 1) if sys.stdin else b""
        else:
            with open(path, "rb") as stream:
                data = stream.read(most + 1)
    except OSError as error:
        raise InvalidInput(f"{name}: {error.strerror}") from None
    if len(data) > most:
        raise InvalidInput(
            f"{name}: larger than the limit of {_MEBIBYTES} MiB"
        )
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line = before.count("\n") + 1
        raise InvalidInput(
            f"{name}:{line}: not {error.encoding.upper()} text; save the file "
            "as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def manifest(path: str) -> Doc:
    """Return the arguments that send a file, so that errors name its lines."""
    # The API takes one short line for a name, whatever a path may be.
    name = "".join(c if c.isprintable() else "?" for c in name_of(path))
    return {"manifest": read_text(path), "file_name": name[-_LONGEST_NAME:]}
