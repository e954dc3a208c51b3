import pytest

from tests.model.cohorts import write_irregular_cohort


@pytest.fixture(scope="session")
def irregular_file(tmp_path_factory):
    return write_irregular_cohort(tmp_path_factory.mktemp("cohort") / "site.parquet", 300)
