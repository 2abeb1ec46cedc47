"""Keep HAProxy's configuration as the server's Nova metadata has it.

This file is copied to each guest and run there, so it may use only the
standard library of Python 3.9.
"""

import argparse
import base64
import hashlib
import json
import logging
import os
import shlex
import subprocess
import time
import urllib.request
import zlib
from pathlib import Path

PREFIX = "bayplan:haproxy:"
# Its value is "COUNT SHA256". The parts are under PREFIX + 0, 1 and so on.
HEAD = PREFIX + "head"

LOG = logging.getLogger("bayplan-haproxy")


def fetch(url: str) -> dict[str, str]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=10) as reply:
        return dict(json.load(reply).get("meta", {}))


def assemble(metadata: dict[str, str]) -> bytes:
    if HEAD not in metadata:
        raise ValueError("the metadata has no configuration")
    count, digest = metadata[HEAD].split()
    packed = "".join(metadata[f"{PREFIX}{n}"] for n in range(int(count)))
    if hashlib.sha256(packed.encode()).hexdigest() != digest:
        raise ValueError("the metadata does not match its digest")
    return zlib.decompress(base64.b64decode(packed))


def run(*argv: str) -> None:
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    if done.returncode:
        said = (done.stderr + done.stdout).strip()
        raise RuntimeError(f"{shlex.join(argv)} failed: {said}")


def write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def install(config: bytes, path: Path, reload: list[str]) -> None:
    """Put a configuration to use, or leave the present one in place."""
    previous = path.read_bytes()
    draft = path.with_name(f".{path.name}.new")
    write(draft, config)
    run("haproxy", "-c", "-f", str(draft))
    draft.replace(path)
    try:
        run(*reload)
    except Exception:
        write(draft, previous)
        draft.replace(path)
        raise


def follow(url: str, path: Path, reload: list[str], interval: float) -> None:
    # Not the file's content: the last run may have died before its reload.
    loaded = None
    complaint = None
    while True:
        try:
            config = assemble(fetch(url))
            if config != loaded:
                install(config, path, reload)
                loaded = config
                LOG.info("reloaded")
            complaint = None
        except Exception as error:
            # HAProxy's messages differ each time, so compare the first part.
            if (summary := repr(error)[:60]) != complaint:
                LOG.warning("keeping the present configuration: %r", error)
            complaint = summary
        time.sleep(interval)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep HAProxy up to date.")
    parser.add_argument("--url", required=True, help="of meta_data.json")
    parser.add_argument("--file", required=True, type=Path)
    parser.add_argument("--reload", required=True, type=shlex.split)
    parser.add_argument("--interval", default=5, type=float, help="seconds")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    follow(args.url, args.file, args.reload, args.interval)


if __name__ == "__main__":
    main()
