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

DEGREES = {"Lisbon": 27, "Oslo": 13, "Cairo": 34, "Lima": 19}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def get_temperature(city: str) -> str:
    """The current temperature in a city."""
    return f"The temperature in {city} is {DEGREES[city]} degrees Celsius."


async def openai_responses(question, stream):
    client = openai.AsyncOpenAI()
    tool = {"type": "function", "name": "get_temperature", "description": get_temperature.__doc__, "parameters": SCHEMA}

    async def ask(**request):
        if not stream:
            return await client.responses.create(model="local", tools=[tool], **request)
        async with client.responses.stream(model="local", tools=[tool], **request) as events:
            return await events.get_final_response()

    first = await ask(input=question)
    call = first.output[-1]
    output = get_temperature(**json.loads(call.arguments))
    result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
    return (await ask(input=[result], previous_response_id=first.id)).output_text


async def anthropic_messages(question, stream):
    client = anthropic.AsyncAnthropic(base_url=os.environ["OPENAI_BASE_URL"].removesuffix("/v1"), api_key="none")
    tool = {"name": "get_temperature", "description": get_temperature.__doc__, "input_schema": SCHEMA}
    messages = [{"role": "user", "content": question}]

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


async def pydantic_agent(question, stream):
    agent = pydantic_ai.Agent("openai:local", tools=[get_temperature])
    if not stream:
        return (await agent.run(question)).output
    async with agent.run_stream(question) as result:
        return await result.get_output()


async def agents_sdk(question, stream):
    agent = agents.Agent(name="Assistant", model="local", tools=[agents.function_tool(get_temperature)])
    if not stream:
        return (await agents.Runner.run(agent, question)).final_output
    result = agents.Runner.run_streamed(agent, question)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def passes(round_trip, city, stream):
    """Only the tool knows the number, so an answer that has it went the whole way."""
    answer = await round_trip(f"How warm is it in {city} right now?", stream)
    passed = str(DEGREES[city]) in answer
    print("ok" if passed else "FAILED", round_trip.__name__, f"{stream=}", repr(answer), flush=True)
    return passed


async def main(url):
    os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    agents.set_tracing_disabled(True)  # or else it reports to OpenAI
    trials = list(zip((openai_responses, anthropic_messages, pydantic_agent, agents_sdk), DEGREES, strict=True))
    results = []
    for stream in (False, True):
        results += await asyncio.gather(*(passes(*trial, stream) for trial in trials), return_exceptions=True)
    return next((repr(results) for result in results if result is not True), 0)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
