"""Generate in this process, with a stop and the starter list: python examples/local_engine.py [MODEL]"""

import sys

from exl_antislop import Done, Engine, Released, load_slop_list

with Engine.load(sys.argv[1] if len(sys.argv) > 1 else None) as engine:
    messages = [{"role": "user", "content": "Write the first paragraph of a fairy tale."}]
    slop = load_slop_list("builtin")
    for event in engine.stream(messages=messages, slop_phrases=slop, stop="\n\n", max_tokens=60, min_p=0.1):
        if isinstance(event, Released):
            print(event.text, end="", flush=True)
        elif isinstance(event, Done):
            print(f"\n({event.usage.rewinds} rewinds)")
