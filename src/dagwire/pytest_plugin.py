"""The pytest plugin. Every project with dagwire installed loads this module, so its imports are lazy."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dagwire.testing import Kit


@pytest.fixture
def dagwire_kit() -> "Kit":
    """A test double for Airflow, with no Variables, Connections or XComs yet."""
    from dagwire.testing import Kit

    return Kit()
