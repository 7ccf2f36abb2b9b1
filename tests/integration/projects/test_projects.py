"""Every project in table.py, packed and compared with a venv. `make test-projects` runs these tests."""

import pytest

from tests.integration.projects.check import check_project
from tests.integration.projects.table import LARGE_PROJECTS, SMALL_PROJECTS

pytestmark = pytest.mark.projects


@pytest.mark.parametrize("project", SMALL_PROJECTS + LARGE_PROJECTS, ids=lambda project: project.name)
def test_a_packed_project_matches_its_uv_installation(project, tmp_path):
    cost = check_project(project, tmp_path)
    print(
        f"\n{project.name}: {cost.distributions} distributions, {cost.megabytes:.1f} MB, packed in {cost.pack_seconds:.1f} s"
    )
