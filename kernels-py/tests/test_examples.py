import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import needs_recent_torch

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_match_one_process(tmp_path):
    shared = {
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "INIT_METHOD": (tmp_path / "ranks").as_uri(),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, EXAMPLES / "distributed.py"],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | overrides,
            stdout=subprocess.PIPE,
            text=True,
        )
        for overrides in [{}, shared | {"RANK": "0"}, shared | {"RANK": "1"}]
    ]
    try:
        single_process, distributed, _ = (
            process.communicate(timeout=200)[0].splitlines() for process in processes
        )
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, 0]
    single_process, distributed = (
        [float(line) for line in lines if line[:1].isdigit()]
        for lines in (single_process, distributed)
    )
    assert len(single_process) == 20 and single_process[-1] < single_process[0] / 2
    np.testing.assert_allclose(distributed, single_process, rtol=1e-10)


@needs_recent_torch
def test_force_field_trains_and_its_energy_runs_in_a_new_process(tmp_path):
    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=EXAMPLES, text=True)

    # The example itself compares its losses and its Hessian with plain PyTorch.
    output = run_python("force_field.py", tmp_path / "energy.pt2")
    first_loss, last_loss, zero_mode_count, energy = map(float, re.findall(r"-?\d[\d.e-]*", output))
    assert last_loss < first_loss / 5 and zero_mode_count == 3
    script = """
import sys, kernels_rs, torch
from force_field import generate_cluster
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
cluster = [generate_cluster(3) for _ in range(4)][-1]
print(torch.export.load(sys.argv[1]).module()(*cluster).item())
"""
    assert float(run_python("-c", script, tmp_path / "energy.pt2")) == pytest.approx(energy, 1e-12)


def run_manual_example(index):
    """Returns the variables that the example defines."""
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    names = {}
    exec(manual.split("```python\n")[1 + index].split("```")[0], names)
    return names


def test_manual_example():
    names = run_manual_example(0)
    assert names["x"].grad.equal(names["w"].expand(3, 8))


def test_manual_expression_example():
    names = run_manual_example(1)
    assert names["temperature"].grad != 0
    assert names["y"].equal((names["q"] + names["k"]).relu() * 2)
