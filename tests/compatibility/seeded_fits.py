"""Show whether a change of code moved any seeded fit or update.

    python tests/compatibility/seeded_fits.py record build/fits.npz    # before the change
    python tests/compatibility/seeded_fits.py compare build/fits.npz   # after it

Rounding can set a network's training on another path, so a record holds only on the machine that
made it, and none is committed.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import recording

import elmvar

TOLERANCE = 1e-6  # in standard deviations of a prediction


def updated_after_loading():
    later = recording.table(60, 1)
    for name in ("v1-whole-waves", "v2-whole-kernels", "v2-whole-exact", "v2-whole-coordinates"):
        model = elmvar.load(recording.SAVED / f"{name}.elm")
        rows = later.select(list(model.feature_names_in_))
        yield f"{name}, updated", model.partial_fit(rows, np.exp(recording.wave(later)))


def answers():
    for recipe in (*recording.RECIPES, updated_after_loading):
        for name, model in recipe():
            for key, answer in recording.answers(model, recording.new_rows(model)).items():
                yield f"{name}: {key}", answer


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.action == "record":
        arguments.file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(arguments.file, **{name: value for name, (value, _) in answers()})
        return 0
    recorded, moved = np.load(arguments.file), {}
    for name, (value, std) in answers():
        change = np.max(np.abs(value - recorded[name]) / np.maximum(std, 1e-300))
        if not change <= TOLERANCE:
            fit = name.partition(":")[0]
            moved[fit] = max(moved.get(fit, 0), change)
    for fit, change in moved.items():
        print(f"{fit}: moved by up to {change:.2g} standard deviations")
    print(f"{len(moved)} fits moved.")
    return int(bool(moved))


if __name__ == "__main__":
    sys.exit(main())
