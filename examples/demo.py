"""Stream a story and translate a page through a real server: python examples/demo.py [MODEL]"""

import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "exl_antislop"]
STORY = "Write a short fairy tale about a young mapmaker who finds a hidden valley."
PAGE = Path(__file__).with_name("page.txt")

model = ["--model", sys.argv[1]] if len(sys.argv) > 1 else []
serve = [*COMMAND, "serve", *model, "--slop", "builtin", "--no-request-log", "--ws-port", "0", "--port", "0"]
with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
    try:
        banner = server.stdout.readline() if server.stdout else ""
        if not banner:
            sys.exit("The server did not start.")
        remote = ["--server", banner.split()[-2]]
        print(f"{banner}\nA story. Clichés are taken back as they appear:\n", flush=True)
        sampling = ["--max-tokens", "150", "--temperature", "0.8", "--min-p", "0.1", "--seed", "1"]
        subprocess.run([*COMMAND, "generate", *remote, *sampling, "--chat", "--show-rewinds", STORY], check=True)
        print(f"\n\nA Japanese page, {PAGE.name}, polygon by polygon:\n", flush=True)
        subprocess.run([*COMMAND, "translate", str(PAGE), *remote, "--from", "ja", "--to", "en"], check=True)
    finally:
        server.terminate()
