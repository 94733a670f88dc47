"""Every function gives the CPU's numbers on one pretend device, and on two."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import assert_close

LAYOUTS = ["llama one", "gpt2 one", "qwen3.5 one", "llama two untied", "llama two tied"]


def test_pretend_devices_give_the_numbers_of_the_cpu(tmp_path):
    pytest.importorskip("torch", minversion="2.10", reason="needs torch's backends in Python")
    script = Path(__file__).with_name("on_pretend_devices.py")
    subprocess.run([sys.executable, script, tmp_path / "out.pt", *LAYOUTS], check=True)
    found, expected, grouped = torch.load(tmp_path / "out.pt", weights_only=True)
    assert list(found) == LAYOUTS
    assert grouped and not any(grouped)
    failures = []
    for layout, calls in expected.items():
        for name, theirs in calls.items():
            ours = found[layout][name]
            try:
                for outcome in (theirs, ours):
                    assert not isinstance(outcome, str), outcome
                for part, other in zip(ours, theirs, strict=True):
                    assert_close(part, other, 1e-3)
            except AssertionError as error:
                failures.append(f"{name}, on {layout}: {error}")
    assert not failures, "\n\n".join(failures)
