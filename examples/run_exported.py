"""Run an exported guard with onnxruntime and numpy alone.

foresight export --guard zoo:pong --out pong.onnx
python examples/run_exported.py pong.onnx
"""

import json
import sys
from typing import Any

import numpy as np
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}


class ExportedGuard:
    def __init__(self, path: str) -> None:
        self.session = onnxruntime.InferenceSession(path)
        self.names = [each.name for each in self.session.get_outputs()]
        header = json.loads(self.session.get_modelmeta().custom_metadata_map["visual_foresight"])
        self.causes = header.get("causes")  # the names of the numbers in the output `cause`
        self.inputs: dict[str, Any] = {
            each.name: np.zeros(each.shape, TYPES[each.type]) for each in self.session.get_inputs()
        }
        self.reset()

    def reset(self) -> None:
        self.inputs["first"] = np.ones(1, bool)

    def step(self, observation: Any) -> dict[str, Any]:
        """`observation` is uint8. The result has action, alarm, score, incident and cause."""
        self.inputs["observation"] = observation[None] / np.float32(255)
        results = dict(zip(self.names, self.session.run(None, self.inputs), strict=True))
        self.inputs |= {name: results[name.replace("state.", "next.")] for name in self.inputs if "state." in name}
        self.inputs |= {"first": np.zeros(1, bool), "executed": results["action"]}
        cause = self.causes and self.causes[results["cause"][0]]
        return {name: results[name][0] for name in ("action", "alarm", "score", "incident")} | {"cause": cause}


if __name__ == "__main__":
    from ale_py.vector_env import AtariVectorEnv  # stands in for your camera and motors

    guard, game = (
        ExportedGuard(sys.argv[1]),
        AtariVectorEnv("pong", 1, repeat_action_probability=0.25, use_fire_reset=False),
    )
    observations, _ = game.reset(seed=0)
    score, alarms, over = 0, 0, False
    while not over:
        decision = guard.step(observations[0])
        observations, rewards, terminated, truncated, _ = game.step(np.array([decision["action"]]))
        score, alarms, over = score + rewards[0], alarms + decision["alarm"], terminated[0] or truncated[0]
    print(f"score {score}, alarms {alarms}")
