import pytest

from agyd.system import os_api
from tests.git.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    os_api.end_all(project.running)
