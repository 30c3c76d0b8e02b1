import pytest

from vez.downloads import helm


@pytest.fixture(scope="session")
def helm_program():
    return helm.ensure()
