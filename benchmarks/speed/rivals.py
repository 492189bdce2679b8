"""A text encoder in the runtimes that a user could pick instead: torch, ONNX Runtime and OpenVINO.

Each gives a function from token ids and their mask to the mean of the layers that are read. Converting a model
is done beforehand, and is not counted in a rival's time.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

Encode = Callable[[np.ndarray, np.ndarray], np.ndarray]

FP32, BF16, ONNX_RUNTIME, OPENVINO = "fp32", "bf16", "ONNX Runtime int8", "OpenVINO int8"
NO_TELEMETRY = {"CI": "true", "NNCF_CI": "1"}  # OpenVINO and NNCF would report each use


def _network(model: str, layers: Sequence[int], depth: int | None):
    import torch
    from transformers import AutoConfig, AutoModel

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = AutoConfig.from_pretrained(model)
            config.num_hidden_layers = depth or config.num_hidden_layers
            self.encoder = AutoModel.from_pretrained(model, config=config)
            if depth and hasattr(self.encoder, "final_norm"):  # it belongs to the layers that were cut off
                self.encoder.final_norm = torch.nn.Identity()

        def forward(self, ids, mask):
            states = self.encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
            return sum(states[layer] for layer in layers) / len(layers), states[-1]

    return Network().eval().requires_grad_(False)


def convert(model: str, layers: Sequence[int], depth: int | None, folder: str) -> None:
    """ONNX Runtime rounds the inputs of each product by one scale, and OpenVINO by one for each group of channels."""
    os.environ.update(NO_TELEMETRY)
    import nncf
    import openvino
    import torch
    from onnxruntime.quantization import quantize_dynamic

    exact, ids = Path(folder, "exact.onnx"), torch.full((2, 8), 100)
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    axes = dict.fromkeys(["ids", "mask"], {0: "rows", 1: "tokens"})  # noqa: RUF024
    network = _network(model, layers, depth)
    torch.onnx.export(network, (ids, mask), exact, input_names=list(axes), dynamic_axes=axes, dynamo=False)
    # Without VNNI, its sums overflow unless the weights give up a bit.
    quantize_dynamic(
        exact, Path(folder, "int8.onnx"), ["MatMul"], per_channel=True, reduce_range=not torch.cpu._is_vnni_supported()
    )
    openvino.save_model(nncf.compress_weights(openvino.Core().read_model(exact)), Path(folder, "int8.xml"), False)
    exact.unlink()


def load(runtime: str, model: str, layers: Sequence[int], depth: int | None, folder: str = "") -> Encode:
    if runtime == ONNX_RUNTIME:
        import onnxruntime

        session = onnxruntime.InferenceSession(Path(folder, "int8.onnx"))
        return lambda ids, mask: session.run(None, {"ids": ids, "mask": mask})[0]
    if runtime == OPENVINO:
        os.environ.update(NO_TELEMETRY)
        import openvino

        compiled = openvino.Core().compile_model(Path(folder, "int8.xml"), "CPU")
        return lambda ids, mask: compiled({"ids": ids, "mask": mask})[0]
    import torch

    network = _network(model, layers, depth).to(torch.bfloat16 if runtime == BF16 else torch.float32)
    return torch.inference_mode()(lambda *inputs: network(*map(torch.from_numpy, inputs))[0].float().numpy())
