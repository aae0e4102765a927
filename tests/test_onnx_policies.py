"""Which inputs of an ONNX file are fed, and which output is read."""

import onnx
import pytest
import torch
from torch import nn

import visual_foresight as vf

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:ONNX export mode"
)

FRAMES = torch.rand(3, 1, 16, 16, generator=torch.Generator().manual_seed(0))
WEIGHTS = torch.randn(256, 4, generator=torch.Generator().manual_seed(1)) / 16
SCORES = FRAMES.flatten(1) @ WEIGHTS
ROW = torch.ones(1, 4)


class Net(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.weights, self.after = nn.Parameter(WEIGHTS), after

    def forward(self, frames, *others):
        return self.after(frames.flatten(1) @ self.weights, *others)


def exported(path, after, outputs="", **others):
    names = {"input_names": ["obs", *others], "output_names": outputs.split()}
    axes = {name: {0: "batch"} for name in names["input_names"]}
    torch.onnx.export(Net(after), (FRAMES[:1], *others.values()), path, dynamo=False, dynamic_axes=axes, **names)
    return path


def sampled(mean):
    return mean + torch.randn_like(mean)


def value(scores):
    return scores.sum(1, keepdim=True)


def like_ml_agents(mean, masks, memory):
    constants = torch.tensor([3.0]), torch.tensor([[4.0, 4.0]]).expand(mean.shape[0], 2)
    return *constants, sampled(mean), mean, (mean * masks).argmax(1, keepdim=True), memory


ML_AGENTS = "version_number shape continuous_actions deterministic_continuous_actions discrete_actions recurrent_out"


@pytest.mark.parametrize(
    ("after", "outputs", "others", "output"),
    [
        (lambda y, state: (y, state), "output state_outs", {"state_ins": torch.zeros(1)}, "logits"),
        (lambda y, state: (state, y + 0 * state), "", {"state_ins": ROW}, "logits"),
        (lambda y, mask: y * mask - 1e8 * (1 - mask), "", {"action_masks": ROW}, "logits"),
        (lambda y, mask: y.masked_fill(~mask, -torch.inf), "", {"legal": ROW.bool()}, "q_values"),
        (like_ml_agents, ML_AGENTS, {"action_masks": ROW, "recurrent_in": torch.zeros(1, 1, 0)}, None),
        (lambda y: (sampled(y), y), "", {}, "actions"),
        (lambda y: (sampled(y), y), "deterministic_actions other", {}, "actions"),
        (lambda y: (value(y), y), "", {}, "actions"),
        (lambda y: (y.softmax(1), y), "probs logits", {}, "logits"),
        (lambda y: (y.exp(), y), "std out", {}, "actions"),
    ],
)
def test_the_deterministic_scores_are_read(tmp_path, after, outputs, others, output):
    policy = vf.load_policy(exported(tmp_path / "a.onnx", after, outputs, **others), output=output)
    torch.testing.assert_close(policy(FRAMES), SCORES)


@pytest.mark.parametrize(
    ("after", "others", "cause"),
    [
        (lambda y: (sampled(y), value(y)), {}, "samples its output"),
        (lambda y: (sampled(y[:, :1]), value(y)), {}, "samples its output"),
        (lambda y: torch.where(torch.rand_like(y) < 1e-6, -y, y), {}, "samples its output"),
        (lambda y: nn.functional.dropout(y, training=True), {}, "samples its output"),
        (lambda y: (y, y.exp()), {}, "several outputs"),
        (lambda y: (y[:, :1], value(y)), {}, "several outputs"),
        (lambda y, state: (y, (y + state).tanh()), {"state_ins": ROW}, "state_ins, and only stateless"),
        (lambda y, mask: y.masked_fill(mask, -1e9), {"mask": ROW.bool()}, "1 allows an action"),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(tmp_path, after, others, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(exported(tmp_path / "a.onnx", after, **others), output="actions")


def test_weights_in_another_file_must_lie_in_the_models_folder(tmp_path):
    (tmp_path / "model").mkdir()
    path = exported(tmp_path / "model/a.onnx", lambda y: y)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    torch.testing.assert_close(vf.load_policy(path, output="logits")(FRAMES), SCORES)

    (tmp_path / "model/weights").rename(tmp_path / "weights")
    (tmp_path / "model/link").symlink_to(tmp_path / "weights")
    model = onnx.load(path, load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights"), "link"):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(vf.ForesightError, match="outside its own folder"):
            vf.load_policy(path, output="logits")
