"""Several requests at once on one connection: python examples/async_client.py [ws://127.0.0.1:8080]"""

import asyncio
import sys

from exl_antislop.client import AsyncClient


async def main() -> None:
    prompts = [f"The capital of {country} is" for country in ("France", "Japan", "Italy")]
    async with AsyncClient(*sys.argv[1:2]) as client:
        requests = [client.generate(prompt, stop=[".", ","], temperature=0, max_tokens=12) for prompt in prompts]
        for prompt, done in zip(prompts, await asyncio.gather(*requests), strict=True):
            print(prompt + done.text)


asyncio.run(main())
