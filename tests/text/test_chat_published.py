"""The templates that models ship, against jinja2."""

import pytest
from text.conversations import REQUESTS
from text.jinja_reference import ChatModel


@pytest.fixture(scope="module")
def model(weir, tmp_path_factory):
    return ChatModel(weir, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def templates(reference_data):
    paths = sorted(reference_data.rglob("*.jinja"))
    assert paths
    return {path.name: path.read_bytes().decode() for path in paths}


@pytest.mark.parametrize("case", REQUESTS)
def test_renders_as_jinja2_does(model, templates, case):
    n_rendered = 0
    for name, source in templates.items():
        print(name)  # pytest shows this on a failure
        n_rendered += model.assert_as_jinja2(source, REQUESTS[case]) is not None
    assert n_rendered >= len(templates) // 2
