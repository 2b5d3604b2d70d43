import pytest
from text.grammar_kit import Matcher


@pytest.fixture(scope="session")
def matcher(build):
    """One grammar_probe process for all tests."""
    opened = Matcher(build)
    yield opened
    opened.close()
