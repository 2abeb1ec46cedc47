"""Many inputs for one target, within a count and a time."""

import faulthandler
import hashlib
import os
import random
import sys
import time
import traceback
from collections import Counter

from tests.fuzz import checks, mutation
from tests.fuzz.targets import TARGETS

# An input that takes more than either ends the process.
_SECONDS_EACH = 60
_MEBIBYTES = 1500


class Campaign:
    """Goes on after a fault, and saves the first input for each place."""

    def __init__(self, name, folder, inputs, seconds):
        self._name, self._target = name, TARGETS[name]
        self._folder, self._inputs = folder, inputs
        self._deadline = time.monotonic() + seconds
        self._mutator = mutation.Mutator(self._target.samples)
        self._counts = Counter(accepted=0, refused=0, failed=0)
        self._faults = set()
        (folder / name).mkdir(parents=True, exist_ok=True)

    def sweep(self):
        for data in mutation.sweep(self._target.samples):
            faulthandler.dump_traceback_later(_SECONDS_EACH, exit=True)
            self._attempt(data)
        self._end()

    def guide(self, seed):
        """Let libFuzzer keep whatever reaches new code, and build on it."""
        import atheris

        def mutate(data, most, seed):
            rng = random.Random(seed)
            if rng.random() < 0.1:
                return atheris.Mutate(data, most)
            # Most that is kept was refused, as its variants would be.
            if rng.random() < 0.5:
                data = rng.choice(self._target.samples)
            return self._mutator.mutate(data, rng)

        kept = self._folder / self._name
        for number, sample in enumerate(self._target.samples):
            (kept / f"sample-{number}").write_bytes(sample)
        options = {
            "seed": seed,
            "max_len": mutation.MAX_BYTES,
            "len_control": 0,
            "mutate_depth": 2,
            "timeout": _SECONDS_EACH,
            "rss_limit_mb": _MEBIBYTES,
            "artifact_prefix": f"{self._folder}/fault-{self._name}-",
            "verbosity": 0,
        }
        words = (f"-{name}={value}" for name, value in options.items())
        arguments = [sys.argv[0], *words, str(kept)]
        atheris.Setup(arguments, self._attempt, custom_mutator=mutate)
        atheris.Fuzz()

    def _attempt(self, data):
        try:
            self._target.read(data)
            self._counts["accepted"] += 1
        except checks.Refused:
            self._counts["refused"] += 1
        except Exception as error:
            self._counts["failed"] += 1
            self._save(data, error)
        late = time.monotonic() > self._deadline
        if late or self._counts.total() == self._inputs:
            self._end()

    def _save(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        place = repr([type(error), *((f.name, f.line) for f in frames)])
        if place not in self._faults:
            self._faults.add(place)
            digest = hashlib.sha256(place.encode()).hexdigest()[:8]
            path = self._folder / f"fault-{self._name}-{digest}"
            path.write_bytes(data)
            print(f"{path}: {ascii(error)[:200]}", flush=True)

    def _end(self):
        counts = ", ".join(f"{n} {of}" for of, n in self._counts.items())
        cpu = f"{time.process_time():.0f} s of CPU"
        print(f"{self._name}: {counts}, in {cpu}", flush=True)
        # libFuzzer never returns.
        os._exit(bool(self._faults))
