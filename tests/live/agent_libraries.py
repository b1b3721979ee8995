"""Each agent library's tool round trip through a running server, streamed and not, on the library's defaults.

pip install anthropic openai-agents "pydantic-ai-slim[openai]"    # in an environment of their own
python tests/live/agent_libraries.py http://127.0.0.1:8000
"""

import asyncio
import json
import os
import sys

import agents
import anthropic
import openai
import pydantic_ai

QUESTION = "How warm is it in Lisbon right now? Use the tool."
DEGREES = "27"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
asked = []


def get_temperature(city: str) -> str:
    """The current temperature in a city."""
    asked.append(city)
    return f"{DEGREES} degrees Celsius"


async def openai_responses(stream):
    client = openai.AsyncOpenAI()
    tool = {"type": "function", "name": "get_temperature", "description": get_temperature.__doc__, "parameters": SCHEMA}

    async def ask(**request):
        if not stream:
            return await client.responses.create(model="local", tools=[tool], **request)
        async with client.responses.stream(model="local", tools=[tool], **request) as events:
            return await events.get_final_response()

    first = await ask(input=QUESTION)
    call = first.output[-1]
    output = get_temperature(**json.loads(call.arguments))
    result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
    return (await ask(input=[result], previous_response_id=first.id)).output_text


async def anthropic_messages(stream):
    client = anthropic.AsyncAnthropic(base_url=os.environ["OPENAI_BASE_URL"].removesuffix("/v1"), api_key="none")
    tool = {"name": "get_temperature", "description": get_temperature.__doc__, "input_schema": SCHEMA}
    messages = [{"role": "user", "content": QUESTION}]

    async def ask():
        request = {"model": "local", "max_tokens": 1000, "tools": [tool], "messages": messages}
        if not stream:
            return await client.messages.create(**request)
        async with client.messages.stream(**request) as events:
            return await events.get_final_message()

    first = await ask()
    call = first.content[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": get_temperature(**call.input)}
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    return (await ask()).content[0].text


async def pydantic_agent(stream):
    agent = pydantic_ai.Agent("openai:local", tools=[get_temperature])
    if not stream:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return await result.get_output()


async def agents_sdk(stream):
    agent = agents.Agent(name="Assistant", model="local", tools=[agents.function_tool(get_temperature)])
    if not stream:
        return (await agents.Runner.run(agent, QUESTION)).final_output
    result = agents.Runner.run_streamed(agent, QUESTION)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def main(url):
    os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    agents.set_tracing_disabled(True)  # or else it reports to OpenAI
    failures = 0
    for round_trip in (openai_responses, anthropic_messages, pydantic_agent, agents_sdk):
        for stream in (False, True):
            asked.clear()
            answer = await round_trip(stream)
            passed = "Lisbon" in "".join(asked) and DEGREES in answer
            failures += not passed
            print("ok" if passed else "FAILED", round_trip.__name__, f"{stream=}", asked, repr(answer), flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
