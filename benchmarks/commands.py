"""The wall time of each command, imports and loading included: python benchmarks/commands.py"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SMALL

COMMANDS = [
    "--help",
    "demo --out demo",
    f"sweep {SMALL} --count 4 --out run",
    f"score {SMALL} run/held-out.jsonl --out scored",
    f"knockout {SMALL} run/held-out.jsonl --scores run --detectors locos --out knockout",
    f"rank {SMALL} run/held-out.jsonl --heads run",
    f"trace {SMALL} run --heads L1H2",
    f"cite {SMALL} run/held-out.jsonl --out cited",
    "look openai-community/gpt2 Paris --out look.html",
    "patch openai-community/gpt2 pairs.csv --out patched",
    "report run",
    "export run --detector wu --format wu --out wu.json",
    "train --seed 3 --out toy",
    "ov toy --out toy-maps",
    "ov openai-community/gpt2 --out gpt2-maps",
]

with tempfile.TemporaryDirectory() as folder:
    pair = "When Tom met Anna there {} gave it to"
    rows = [
        "prompt,baseline,target,against",
        f"{pair.format('Anna')},{pair.format('Tom')}, Tom, Anna",
    ]
    Path(folder, "pairs.csv").write_text("\n".join(rows))
    for words in [["-c", "import lensheads"], *(["-m", "lensheads", *c.split()] for c in COMMANDS)]:
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
        print(f"| {' '.join(words[1:])} | {time.perf_counter() - start:.2f} s |", flush=True)
