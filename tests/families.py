"""Scripted models that write as each family does. The templates are written for the tests, to the family's form."""

import re
from dataclasses import dataclass

from tests.scripted import EOS, FIRST_BYTE, FIRST_WORD, Policy, ScriptedBackend, ScriptedTokenizer

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "get-time"}}
TOOLS = [WEATHER, CLOCK]
# What every family's `calls` say. A family that has one call a turn says the first.
CALLS = [("get_weather", {"city": "São Paulo", "days": 2}), ("get-time", {})]


@dataclass(frozen=True)
class Family:
    call: str  # Jinja for one call `c` of the history, whose function is `f`
    calls: str  # what the model writes
    controls: tuple = ()
    thought: str = ""  # "Hm." as the model writes it
    answer_header: str = ""
    tools_heading: str = "Tools: "
    count: int = 2

    @property
    def template(self):
        """One line for each message."""
        return (
            f"{{% if tools %}}{self.tools_heading}{{{{ tools | map(attribute='function.name') | join(' ') }}}}\n"
            "{% endif %}{% for m in messages %}{{ m.role }}: "
            f"{{% if m.reasoning_content %}}{self.thought.replace('Hm.', '{{ m.reasoning_content }}')}{{% endif %}}"
            f"{{{{ m.content }}}}{{% for c in m.tool_calls %}}{{% set f = c.function %}}{self.call}{{% endfor %}}"
            "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
        )


def deepseek(text):
    return re.sub(r"<([a-z ]+)>", lambda tag: f"<\uff5c{tag[1].replace(' ', '▁')}\uff5c>", text)


THINK = "<think>\nHm.</think>\n\n"
EACH = "{% for k, v in f.arguments.items() %}"
FAMILIES = {
    "Hermes": Family(
        '<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }} }</tool_call>',
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "São Paulo", "days": 2}}\n</tool_call>\n'
        '<tool_call>\n{"name": "get-time", "arguments": {}}\n</tool_call>',
        thought=THINK,
    ),
    "Qwen3.5": Family(
        "<tool_call><function={{ f.name }}>" + EACH + "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}",
        "<tool_call>\n<function=get_weather>\n<parameter=city>\nSão Paulo\n</parameter>\n<parameter=days>\n2\n"
        "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=get-time>\n</function>\n</tool_call>",
        thought=THINK,
    ),
    "GLM": Family(
        "<tool_call>{{ f.name }}" + EACH + "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}",
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>São Paulo</arg_value><arg_key>days</arg_key>"
        "<arg_value>2</arg_value></tool_call>\n<tool_call>get-time</tool_call>",
        thought=THINK,
    ),
    "Llama 3": Family(
        "{% if loop.length > 1 %}{{ raise_exception('one call a turn') }}{% endif %}"
        '<|start_header_id|>{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }} }',
        '{"name": "get_weather", "parameters": {"city": "São Paulo", "days": 2}}',
        controls=("<|python_tag|>",),
        count=1,
    ),
    "Mistral": Family(
        "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        '[TOOL_CALLS]get_weather[ARGS]{"city": "São Paulo", "days": 2}[TOOL_CALLS]get-time[ARGS]{}',
        controls=("[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"),
        thought="[THINK]Hm.[/THINK]",
    ),
    "Mistral Nemo": Family(
        "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}[TOOL_CALLS]{{ f | tojson }}",
        '[TOOL_CALLS][{"name": "get_weather", "arguments": {"city": "São Paulo", "days": 2}}, '
        '{"name": "get-time", "arguments": {}}]',
        controls=("[TOOL_CALLS]",),
    ),
    "DeepSeek R1": Family(
        deepseek("{% if m.content is none %}<tool call begin>function<tool sep>{{ f.name }}```json{% endif %}"),
        deepseek(
            '<tool calls begin><tool call begin>function<tool sep>get_weather\n```json\n{"city": "São Paulo", '
            '"days": 2}\n```<tool call end>\n<tool call begin>function<tool sep>get-time\n```json\n{}\n```'
            "<tool call end><tool calls end>"
        ),
        thought=THINK,
    ),
    "DeepSeek V3.1": Family(
        deepseek("<tool call begin>{{ f.name }}<tool sep>{{ f.arguments | tojson }}<tool call end>"),
        deepseek(
            '<tool calls begin><tool call begin>get_weather<tool sep>{"city": "São Paulo", "days": 2}<tool call end>'
            "<tool call begin>get-time<tool sep>{}<tool call end><tool calls end>"
        ),
        thought=THINK,
    ),
    "DeepSeek V3.2": Family(
        "<｜DSML｜function_calls>{{ f.name }}" + EACH + "{{ k }}={{ v }}{% endfor %}",
        '<~function_calls>\n<~invoke name="get_weather">\n<~parameter name="city" string="true">São Paulo'
        '</~parameter>\n<~parameter name="days" string="false">2</~parameter>\n</~invoke>\n'
        '<~invoke name="get-time">\n</~invoke>\n</~function_calls>'.replace("~", "｜DSML｜"),
        controls=("｜DSML｜",),
    ),
    "Kimi K2": Family(
        "{% if 'functions.' not in c.id %}{{ raise_exception('bad id') }}{% endif %}"
        "<|tool_calls_section_begin|>{{ c.id }}{{ f.arguments | tojson }}",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>"
        '{"city": "São Paulo", "days": 2}<|tool_call_end|><|tool_call_begin|>functions.get-time:1'
        "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
        controls=("<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
    ),
    "MiniMax M1": Family(
        '<tool_calls>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }} }</tool_calls>',
        '<tool_calls>\n{"name": "get_weather", "arguments": {"city": "São Paulo", "days": 2}}\n'
        '{"name": "get-time", "arguments": {}}\n</tool_calls>',
    ),
    "MiniMax M2": Family(
        "<minimax:tool_call>{{ f.name }}" + EACH + "{{ k }}={{ v }}{% endfor %}",
        '<minimax:tool_call>\n<invoke name="get_weather">\n<parameter name="city">São Paulo</parameter>\n'
        '<parameter name="days">2</parameter>\n</invoke>\n<invoke name="get-time">\n</invoke>\n</minimax:tool_call>',
        thought=THINK,
    ),
    "gpt-oss": Family(
        "{% if m.content and m.thinking %}{{ raise_exception('a thought or a preamble') }}{% endif %}"
        " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>",
        '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city": "São Paulo", "days": 2}',
        controls=("<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>"),
        thought="<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
        answer_header="<|channel|>final<|message|>",
        count=1,
    ),
    "Gemma 4": Family(
        "<|tool_call>call:{{ f.name }}" + EACH + "{{ k }}:{{ v }}{% endfor %}<tool_call|>",
        '<|tool_call>call:get_weather{city:<|"|>São Paulo<|"|>,days:2}<tool_call|>'
        "<|tool_call>call:get-time{}<tool_call|>",
        controls=("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
        thought="<|channel>thought\nHm.<channel|>",
    ),
    "LFM2": Family(
        "<|tool_call_start|>[{{ f.name }}(" + EACH + "{{ k }}='{{ v }}'{% endfor %})]<|tool_call_end|>",
        '<|tool_call_start|>[get_weather(city="São Paulo", days=2), get-time()]<|tool_call_end|>',
        controls=("<|tool_call_start|>", "<|tool_call_end|>"),
        thought=THINK,
        tools_heading="List of tools: ",
    ),
}


class Says(Policy):
    """Writes the first of `replies(prompt)` that it can, a byte at a time but for `controls`, and then EOS.

    If it is forced off them, it takes up the first one that holds the end of what it has written.
    """

    def __init__(self, replies, controls=()):
        self.replies = replies if callable(replies) else lambda prompt: replies
        self.controls = [name.encode() for name in controls]
        self.words = [*(bytes([byte]) for byte in range(256)), *self.controls]
        self.anything = dict.fromkeys(range(FIRST_WORD, FIRST_WORD + len(self.words)), -500.0) | {EOS: -400.0}

    def scores(self, tokens):
        prompt, said = self.split(tokens)
        said = b"".join(self.words[token - FIRST_WORD] for token in said)
        replies = [reply.encode() for reply in self.replies(prompt)]
        rests = [reply[len(said) :] for reply in replies if reply.startswith(said)]
        for size in range(min(len(said), 40), 0, -1):
            rests = rests or [reply.partition(said[-size:])[2] for reply in replies if said[-size:] in reply]
        scores = {}
        for rank, rest in enumerate(rests):
            word = next((name for name in self.controls if rest.startswith(name)), rest[:1])
            scores.setdefault(self.id(word) if word else EOS, -50.0 * rank)
        return self.anything | scores


class FamilyTokenizer(ScriptedTokenizer):
    """As with a real model, the tokens that spell a text are those that the model writes."""

    def __init__(self, policy, template):
        super().__init__(policy.words)
        self.control_ids = self.control_ids | set(map(policy.id, policy.controls))
        self.pieces[FIRST_BYTE:FIRST_WORD] = [b"\xf8%c" % byte for byte in range(256)]  # no grammar allows these
        self.use_template(template)

    def decode(self, tokens):
        return super().decode([token + 256 if FIRST_BYTE <= token < FIRST_WORD else token for token in tokens])

    def spell(self, data):
        return [FIRST_WORD + byte for byte in data]


def backend_that_says(replies, template=FAMILIES["Hermes"].template, controls=(), **options):
    backend = ScriptedBackend(Says(replies, controls), **options)
    backend.tokenizer = FamilyTokenizer(backend.policy, template)
    return backend
