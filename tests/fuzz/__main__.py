"""Coverage-guided fuzzing, by hand: python -m tests.fuzz TARGET FOLDER

It needs atheris. FOLDER keeps the inputs that reached new code, for the next
run, and one input for each fault that is found.
"""

import argparse
import hashlib
import logging
import os
import random
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["bayplan"]):
    from tests.fuzz import checks, mutation, targets

# libFuzzer stops at an input that takes more than either, and saves it.
_SECONDS_EACH = 30
_MEBIBYTES = 1500


class Campaign:
    """Goes on after a fault, and saves the first input for each place."""

    def __init__(self, target, args):
        self._target, self._args = target, args
        self._mutator = mutation.Mutator(target.samples)
        self._counts = Counter(accepted=0, refused=0, failed=0)
        self._faults = set()
        self._began = time.monotonic()

    def mutate(self, data, most, seed):
        rng = random.Random(seed)
        if rng.random() < 0.1:
            return atheris.Mutate(data, most)
        # Most of what reaches new code is refused, and its variants would be.
        if rng.random() < 0.3:
            data = rng.choice(self._target.samples)
        return self._mutator.mutate(data, rng)

    def attempt(self, data):
        try:
            self._target.read(data)
            self._counts["accepted"] += 1
        except checks.Refused:
            self._counts["refused"] += 1
        except Exception as error:
            self._counts["failed"] += 1
            self._save(data, error)
        seconds, args = time.monotonic() - self._began, self._args
        if self._counts.total() >= args.inputs or seconds >= args.seconds:
            counts = ", ".join(f"{n} {of}" for of, n in self._counts.items())
            print(f"{args.target}: {counts}, in {seconds:.0f} s", flush=True)
            # libFuzzer does not return.
            os._exit(bool(self._faults))

    def _save(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)[-3:]
        place = repr([type(error), *((f.name, f.line) for f in frames)])
        if place not in self._faults:
            self._faults.add(place)
            name = hashlib.sha256(place.encode()).hexdigest()[:8]
            path = self._args.folder / f"fault-{self._args.target}-{name}"
            path.write_bytes(data)
            print(f"{path}: {ascii(error)[:200]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets.TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--replay", type=Path, help="read this one file, and show its fault"
    )
    args = parser.parse_args()
    target = targets.TARGETS[args.target]
    if args.replay:
        return target.read(args.replay.read_bytes())

    logging.disable(logging.WARNING)
    kept = args.folder / args.target
    kept.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(target.samples):
        (kept / f"sample-{number}").write_bytes(sample)
    campaign = Campaign(target, args)
    options = {
        "seed": args.seed,
        "max_len": mutation.MAX_BYTES,
        "len_control": 0,
        "mutate_depth": 2,
        "timeout": _SECONDS_EACH,
        "rss_limit_mb": _MEBIBYTES,
        "artifact_prefix": f"{args.folder}/fault-{args.target}-",
        "verbosity": 0,
    }
    words = [f"-{name}={value}" for name, value in options.items()]
    atheris.Setup(
        [sys.argv[0], *words, str(kept)],
        campaign.attempt,
        custom_mutator=campaign.mutate,
    )
    return atheris.Fuzz()


main()
