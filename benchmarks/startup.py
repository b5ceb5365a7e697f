"""How long `elmvar --help` and `elmvar info` take, beside a Python that does nothing.

python benchmarks/startup.py [MODEL]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

RUNS = 7
SAVED_MODEL = Path(__file__).parents[1] / "tests/compatibility/saved/v1-regressor.elm"


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(*arguments: str) -> tuple[float, float]:
    wall, processor = time.perf_counter(), processor_seconds()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - wall, processor_seconds() - processor


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else str(SAVED_MODEL)
    commands = {
        "python -c pass": ("-c", "pass"),
        "elmvar --help": ("-m", "elmvar", "--help"),
        "elmvar fit --help": ("-m", "elmvar", "fit", "--help"),
        "elmvar info": ("-m", "elmvar", "info", model),
    }
    print("| Command | Seconds | Processor seconds |\n|---|---|---|")
    for name, arguments in commands.items():
        wall, processor = map(median, zip(*(timed(*arguments) for _ in range(RUNS)), strict=True))
        print(f"| `{name}` | {wall:.2f} | {processor:.2f} |")


if __name__ == "__main__":
    main()
