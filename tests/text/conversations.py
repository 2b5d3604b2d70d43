"""Requests in the form that transformers documents."""


def system(content):
    return {"role": "system", "content": content}


def developer(content):
    return {"role": "developer", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **members):
    return {"role": "assistant", "content": content, **members}


def call(name, arguments, call_id="call00001"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(content, name="get_weather", call_id="call00001"):
    return {"role": "tool", "name": name, "tool_call_id": call_id, "content": content}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


WEATHER = tool(
    "get_weather",
    'The weather in a "city" <now> & later, in °C.',
    {
        "city": {"type": "string", "description": "Its name, e.g. 'Zürich'"},
        "unit": {"type": "string", "enum": ["celsius", "fahrenheit"], "default": "celsius"},
    },
    ["city"],
)
EDIT = tool(
    "edit_file",
    "Applies edits.\nEach has a range.",
    {
        "edits": {
            "type": "array",
            "description": "In order",
            "minItems": 1,
            "items": {
                "type": "object",
                "properties": {
                    "lines": {"type": "array", "items": {"type": "integer"}},
                    "text": {"type": "string", "nullable": True, "maxLength": 65536},
                },
                "required": ["lines"],
                "additionalProperties": False,
            },
        },
        "options": {
            "type": "object",
            "description": "How",
            "properties": {"fuzz": {"type": "number", "minimum": 1e-05, "maximum": 2**64 - 1}},
        },
        "dry": {"type": "boolean", "description": "Only check", "default": False},
    },
    ["edits"],
)
UNIONS = tool(
    "search",
    "Finds things",
    {
        "limit": {"type": ["integer", "null"], "default": None},
        "scope": {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
        "items": {"anyOf": [{"type": "number"}, {"type": "null"}], "title": "Items"},
    },
    [],
)
EDITS = {
    "edits": [{"lines": [1, 2], "text": 'it\'s "é"\n\t\\'}, {"lines": [], "text": None}],
    "options": {"fuzz": 0.5},
    "dry": True,
}

QUESTION = user("What is the weather in Paris?")
ONE_CALL = [
    QUESTION,
    assistant("", tool_calls=[call("get_weather", {"city": "Paris"})]),
    result('{"celsius": 21.5}'),
]
TURNS = [user("  One\n"), assistant(" Two "), user("Three"), assistant("Four\n"), user("Five")]
REASONED = [
    user("Why?"),
    assistant("Because.", reasoning_content="\nLet me see.\n"),
    user("Sure?"),
    assistant("<think>\nHmm.\n</think>\n\nYes."),
    user("Thanks"),
]

REQUESTS = {
    "one turn": {"messages": [QUESTION]},
    "system": {"messages": [system("Be brief. "), QUESTION]},
    "turns": {"messages": TURNS},
    "no prompt": {"messages": [system("S"), *TURNS[:4]], "add_generation_prompt": False},
    "non-ASCII": {
        "messages": [
            system("Réponds 简短"),
            user("\u3000👩‍🔬 ß\r\n\u00a0"),
            assistant("Ω"),
            user(""),
        ]
    },
    "reasoning": {"messages": REASONED},
    "last reasoning": {"messages": REASONED[:2], "add_generation_prompt": False},
    "thinking on": {
        "messages": REASONED,
        "chat_template_kwargs": {
            "enable_thinking": True,
            "thinking": True,
            "preserve_thinking": True,
            "clear_thinking": False,
            "reasoning_effort": "low",
        },
    },
    "thinking off": {
        "messages": [system("S /no_think"), QUESTION],
        "chat_template_kwargs": {"enable_thinking": False, "date_string": "1 May 2030"},
    },
    "no tools": {"messages": [QUESTION], "tools": []},
    "tools": {"messages": [QUESTION], "tools": [WEATHER]},
    "nested schemas": {"messages": [system("S"), *TURNS], "tools": [WEATHER, EDIT]},
    "unions": {"messages": [QUESTION], "tools": [UNIONS]},
    "built-in tools": {
        "messages": ONE_CALL,
        "chat_template_kwargs": {"builtin_tools": ["browser", "code_interpreter", "get_weather"]},
    },
    "documents": {"messages": [QUESTION], "documents": [{"doc_id": 1, "title": "T", "text": "é"}]},
    "call": {"messages": ONE_CALL, "tools": [WEATHER]},
    "answered call": {
        "messages": [system("S"), *ONE_CALL, assistant("Mild."), user("Thanks")],
        "tools": [WEATHER],
    },
    "reasoned call": {
        "messages": [
            user("Fix it"),
            assistant("", reasoning_content="Edit.", tool_calls=[call("edit_file", EDITS)]),
            result("done\n", "edit_file"),
        ],
        "tools": [EDIT],
    },
    "parallel calls": {
        "messages": [
            QUESTION,
            assistant(
                "Looking.",
                tool_calls=[call("get_weather", {}), call("edit_file", EDITS, "call00002")],
            ),
            result("21"),
            result("<ok> & 'done'", "edit_file", "call00002"),
        ],
        "tools": [WEATHER, EDIT],
    },
    "two users": {"messages": [user("A"), user("B")]},
    "unknown role": {"messages": [QUESTION, {"role": "critic", "content": "No"}]},
}
