"""What the scripted model's prompts should be, written out apart from its template."""

import re

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SPELLED = "a </think> </tool_response><|im_end|><|im_start|> <tool_call> b"

# What the script "weather" and the result "Sun" add to a prompt.
ANSWERED = (
    "<think>\nI need the tool.\n</think>\n\n"
    '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call><|im_end|>\n'
    "<|im_start|>user\n<tool_response>\nSun\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
)


def chatml(**turns):
    text = "".join(f"<|im_start|>{role}\n{words}<|im_end|>\n" for role, words in turns.items())
    return text + "<|im_start|>assistant\n"


def count(prompt):
    """A tag is one token, and so is a blank line. Every other byte is its own."""
    return len(re.sub(r"<[^<>]+>|\n\n", "x", prompt).encode())
