"""The templates that models ship, against jinja2."""

import pytest
from text.conversations import (
    REQUESTS,
    WEATHER,
    assistant,
    call,
    developer,
    parts,
    result,
    system,
    user,
)
from text.jinja_reference import ChatModel, reference_text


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


def test_agent_requests_lose_no_text(model, templates):
    """Wherever a template takes the plain form, it takes the one that agent clients send."""
    plain = [
        system("RULE-A"),
        user("ASK-A"),
        assistant("", tool_calls=[call("get_weather", {"city": "Paris"})]),
        result("FACT"),
        assistant("Mild."),
        user("ASK-B"),
    ]
    sent = [
        developer(parts("RULE-A")),
        developer(parts("RULE-B")),
        user(parts("ASK-A", "ASK-C")),
        assistant(None, tool_calls=[call("get_weather", '{"city": "Paris"}')]),
        result(parts("FACT")),
        assistant(parts("Mild.")),
        user(parts("ASK-B")),
        system("RULE-C"),
    ]
    for name, source in templates.items():
        expected = reference_text(source, {"messages": plain, "tools": [WEATHER]})
        if expected is None:
            continue
        text = model.render(source, {"messages": sent, "tools": [WEATHER]})
        wanted = ["RULE-A", "RULE-B", "RULE-C", "ASK-A", "ASK-B", "ASK-C"]
        wanted += [word for word in ("Paris", "FACT", "Mild.") if word in expected]
        assert [word for word in wanted if word not in text] == [], name
        assert "'type': 'text'" not in text and '"type": "text"' not in text, name
