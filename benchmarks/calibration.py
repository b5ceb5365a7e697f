"""How often ELMRegressor's intervals hold what they should, on simulated problems.

python benchmarks/calibration.py [--repeats 30]
"""

import argparse
import warnings

import numpy as np
from cases import CONFIDENCE_CASES, PREDICTION_CASES

from elmvar.metrics import coverage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30, help="data sets drawn per case")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # small samples warn, as they should
    for kind, level, cases in (
        ("prediction", 0.9, PREDICTION_CASES),
        ("confidence", 0.95, CONFIDENCE_CASES),
    ):
        print(f"\n| Case | {level:.0%} {kind} coverage | Standard error | Width | RMSE |")
        print("|---|---|---|---|---|")
        for name in (name for name in cases if arguments.only in name):
            scores = []
            for seed in range(arguments.repeats):
                case = cases[name](np.random.default_rng(seed))
                found = case.predict(seed)
                lower, upper = found.interval(level, kind)
                error = np.sqrt(np.mean((found.mean - case.y_new) ** 2))
                scores.append([coverage(case.y_new, lower, upper), np.mean(upper - lower), error])
            covered, width, error = np.mean(scores, axis=0)
            doubt = np.std(scores, axis=0, ddof=1)[0] / np.sqrt(len(scores))
            print(
                f"| {name} | {covered:.3f} | {doubt:.3f} | {width:.3g} | {error:.3g} |", flush=True
            )


if __name__ == "__main__":
    main()
