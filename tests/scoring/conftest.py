import pytest

from tests.support.shared import shared


@pytest.fixture
def vocabulary():
    """The scorers count with tiktoken alone, and a test must not download its vocabulary."""
    return shared("tiktoken")
