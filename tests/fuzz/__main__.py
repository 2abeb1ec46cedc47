"""The long form of fuzzing, which is run by hand."""

import argparse
import contextlib
import logging
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz")
    parser.add_argument("way", choices=("sweep", "guided", "replay"))
    parser.add_argument("target")
    parser.add_argument(
        "path",
        type=Path,
        help="a folder for what is found; or, to replay, one file from it",
    )
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    watching = contextlib.nullcontext()
    if args.way == "guided":
        import atheris

        watching = atheris.instrument_imports(include=["bayplan"])
    with watching:
        from tests.fuzz.campaign import Campaign
        from tests.fuzz.targets import TARGETS

    if args.target not in TARGETS:
        parser.error(f"the targets are {', '.join(TARGETS)}")
    if args.way == "replay":
        return TARGETS[args.target].read(args.path.read_bytes())
    logging.disable(logging.WARNING)
    campaign = Campaign(args.target, args.path, args.inputs, args.seconds)
    return (
        campaign.sweep() if args.way == "sweep" else campaign.guide(args.seed)
    )


sys.exit(main())
