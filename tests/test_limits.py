"""Small files that claim to be huge are refused by a process that has too little memory to believe them."""

import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
from support import CATCH

from visual_foresight.core import files

MEMORY_CAP = 256 * 2**20  # beyond what the imports take
CAPPED_COMMANDS = f"""
import json, resource, sys
import psutil
import visual_foresight.paper.reproduce, visual_foresight.evaluation.scan, visual_foresight.fitting.fit
from visual_foresight.cli import main

resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {MEMORY_CAP},) * 2)
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 2
"""


def zipped(members, claimed_size=None):
    """`claimed_size` goes into the directory, as that of the last member."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
        if claimed_size:
            archive.infolist()[-1].file_size = claimed_size
    return buffer.getvalue()


def npy(shape, data=b""):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue() + data


@pytest.mark.slow
def test_files_past_the_limits_are_refused_under_a_memory_cap(tmp_path, catch_guard_file):
    header, tensors = files.load_tensors(catch_guard_file)

    def guard(part, **changes):
        return safetensors.torch.save(tensors, {files.HEADER_KEY: json.dumps(header | {part: header[part] | changes})})

    as_policy, as_guard = ["evaluate", *CATCH[2:], "--policy"], ["evaluate", *CATCH, "--guard"]
    as_log = ["scan", *CATCH[:2], "--guard", str(catch_guard_file)]
    wide_frames = {"obs.npy": npy((1, 16, 2000), bytes(32_000)), "actions.npy": npy((1,), b"\0")}
    cases = {
        "outer.zip": (as_policy, zipped({"data": "{}", "policy.pth": ""}, 5 * 2**30), "the limit is 4"),
        "inner.zip": (as_policy, zipped({"data": "{}", "policy.pth": zipped({"a": ""}, 5 * 2**30)}), "the limit is 4"),
        "network.guard": (as_guard, guard("predictor", channels=512, blocks=32), "does not fit its header"),
        "frames.guard": (as_guard, guard("spec", shape=[2, 10**5, 10**5]), "5 to 1024 pixels"),
        "large.npz": (as_log, zipped({"obs.npy": ""}, 40 * 2**30), "the limit is 32"),
        "claims.npz": (as_log, zipped({"obs.npy": npy((10**7, 84, 84)), "actions.npy": npy((0,))}), "more memory"),
        "wide.npz": (as_log, zipped(wide_frames), "5 to 1024 pixels"),
        "grid.toml": (["reproduce", "--study"], b"agents = 90000000\nagent_steps = 1", "the limit is 100,000"),
    }
    for name, (_, contents, _) in cases.items():
        (tmp_path / name).write_bytes(contents)
    commands = json.dumps([[*command, name] for name, (command, *_) in cases.items()])
    done = subprocess.run(
        [sys.executable, "-c", CAPPED_COMMANDS, commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for (name, (*_, cause)), line in zip(cases.items(), done.stderr.splitlines(), strict=True):
        assert name in line
        assert cause in line
