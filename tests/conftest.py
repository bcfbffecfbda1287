import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AMS_", "SLURM_", "FLUX_", "PMI", "OMPI_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The path of a store that ranks in this process and its children write to."""
    path = tmp_path / "store"
    monkeypatch.setenv("AMS_STORE", str(path))
    return path


@pytest.fixture
def archive(store):
    from ams.store.archive import Archive

    return Archive(store)
