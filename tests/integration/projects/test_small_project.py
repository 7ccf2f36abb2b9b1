import pytest

from tests.integration.projects.check import check_project
from tests.integration.projects.table import SMALL_PROJECTS


@pytest.mark.parametrize("project", SMALL_PROJECTS, ids=lambda project: project.name)
def test_a_packed_small_project_matches_its_uv_installation(project, tmp_path):
    check_project(project, tmp_path)
