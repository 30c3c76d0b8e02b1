"""The script of the how-to on taking turns."""

import json
import subprocess
import sys

import pytest

from tests import ROOT


@pytest.mark.slow
def test_an_interrupted_training_ends_with_the_same_weights(tmp_path):
    def command(name, steps):
        return [sys.executable, ROOT / "examples/turns/train.py", tmp_path / name, str(steps)]

    with subprocess.Popen(command("interrupted", 10**9), stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "starting at step 0\n"
        assert "loss" in first.stdout.readline()
        first.terminate()
        assert first.wait() == 143
    stopped_at = json.loads((tmp_path / "interrupted").read_text())["step"]

    resumed = subprocess.run(command("interrupted", stopped_at + 500), capture_output=True, text=True, check=True)
    subprocess.run(command("whole", stopped_at + 500), capture_output=True, check=True)
    assert f"starting at step {stopped_at}\n" in resumed.stdout
    assert (tmp_path / "interrupted").read_text() == (tmp_path / "whole").read_text()
