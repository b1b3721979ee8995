"""Stream from a running server: python examples/stream_client.py [ws://127.0.0.1:8080]"""

import sys

from exl_antislop import Released, Rewound
from exl_antislop.client import Client

PROMPT = "French: Bonjour.\nEnglish: Hello.\nFrench: Merci, mon ami.\nEnglish:"

with Client(*sys.argv[1:2]) as client:
    for event in client.stream(PROMPT, stop="\nFrench:", banned_strings=["thank you"], temperature=0, max_tokens=30):
        if isinstance(event, Released):
            print(event.text, end="", flush=True)
        elif isinstance(event, Rewound):
            print(f"(took back {event.text!r})", file=sys.stderr)
    print()
