"""The wall time of each command, imports and loading included: python benchmarks/commands.py"""

import subprocess
import sys
import tempfile
import time

from common import SMALL

COMMANDS = [
    "--help",
    "demo --out demo",
    f"sweep {SMALL} --count 4 --out run",
    f"score {SMALL} run/held-out.jsonl --out scored",
    f"knockout {SMALL} run/held-out.jsonl --scores run --detectors locos --out knockout",
    f"rank {SMALL} run/held-out.jsonl --heads run",
    "report run",
    "export run --detector wu --format wu --out wu.json",
    "train --seed 3 --out toy",
    "ov toy --out toy-maps",
    "ov openai-community/gpt2 --out gpt2-maps",
]

with tempfile.TemporaryDirectory() as folder:
    for words in [["-c", "import lensheads"], *(["-m", "lensheads", *c.split()] for c in COMMANDS)]:
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
        print(f"| {' '.join(words[1:])} | {time.perf_counter() - start:.2f} s |", flush=True)
