"""Print every requirement in pyproject.toml, pinned to its lower bound, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = (project["optional-dependencies"][name] for name in ("plot", "raster", "dask"))
for requirement in sorted(set(project["dependencies"]).union(*extras)):
    name, bound = requirement.split(">=", 1)
    print(f"{name.partition('[')[0]}=={bound}")  # a constraint cannot name extras
