"""The limits of other machines, simulated."""

from types import SimpleNamespace

import pytest

from elmvar.runtime import resources


@pytest.mark.parametrize(
    ("own", "folder", "name"),
    [
        ("0::/slurm/job/step\n", ".", "memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job/step\n", "memory", "memory.limit_in_bytes"),
    ],
)
def test_a_jobs_memory_limit_is_the_lowest_above_it(monkeypatch, tmp_path, own, folder, name):
    limits = {".": "max", "slurm": 9000, "slurm/job": 5000, "slurm/job/step": "max", "other": 1}
    for group, limit in limits.items():
        (tmp_path / folder / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / group / name).write_text(f"{limit}\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    assert resources.usable_bytes() == 5000


@pytest.mark.parametrize(("asked", "workers"), [("1", 1), ("3,1", 3), ("", 8), ("0", 8)])
def test_omp_num_threads_holds_where_no_blas_is_listed(monkeypatch, asked, workers):
    nothing = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=[]))
    monkeypatch.setattr(resources, "_controller", lambda: nothing)
    monkeypatch.setattr(resources, "_cores", lambda: 8)
    monkeypatch.setattr(resources, "usable_bytes", lambda: 2**40)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert resources.default_workers() == workers
