"""PyTorch's LSTMs and ResNets, and their ONNX exports. Each has the one input `x`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Network(Protocol):
    @property
    def name(self) -> str: ...

    def build(self) -> tuple[Any, "Tensor"]:
        """Returns the module in inference mode, and an input."""


@dataclass(frozen=True)
class Lstm:
    """A bidirectional LSTM with PyTorch's initial weights."""

    steps: int
    batch: int
    inputs: int
    hidden: int
    layers: int

    @property
    def name(self) -> str:
        return f"lstm-{self.steps},{self.batch},{self.inputs},{self.hidden},{self.layers}"

    def build(self) -> tuple[Any, "Tensor"]:
        import torch

        torch.manual_seed(0)
        module = torch.nn.LSTM(self.inputs, self.hidden, self.layers, bidirectional=True)
        return module.eval(), torch.randn(self.steps, self.batch, self.inputs)


@dataclass(frozen=True)
class ResNet:
    """timm's weights for ImageNet, on images of noise."""

    depth: int
    batch: int

    @property
    def name(self) -> str:
        return f"resnet{self.depth}-{self.batch}"

    def build(self) -> tuple[Any, "Tensor"]:
        import torch
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(f"timm/resnet{self.depth}.a1_in1k", "model.safetensors"))
        module = torch.nn.Module()
        module.forward = lambda x: _run_resnet(weights, x)
        torch.manual_seed(0)
        return module.eval(), torch.randn(self.batch, 3, 224, 224)


def _run_resnet(weights: dict[str, "Tensor"], x: "Tensor") -> "Tensor":
    from torch.nn import functional

    def convolve(x: "Tensor", filters: str, norm: str, stride: int) -> "Tensor":
        kernel = weights[f"{filters}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ["running_mean", "running_var", "weight", "bias"])
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted(name.removesuffix(".conv1.weight") for name in weights if name.endswith(".conv1.weight")):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        # The first 3x3 convolution has the stride.
        strides = [1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1]
        y = x
        for index, layer_stride in enumerate(strides, 1):
            y = convolve(y if index == 1 else y.relu(), f"{block}.conv{index}", f"{block}.bn{index}", layer_stride)
        if f"{block}.downsample.0.weight" in weights:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(functional.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"])


def export_network(network: Network, directory: Path) -> None:
    """Writes `model.onnx` and its input, `x.npy`."""
    import numpy as np
    import torch

    module, x = network.build()
    torch.onnx.export(module, (x,), directory / "model.onnx", input_names=["x"], dynamo=False)
    np.save(directory / "x.npy", x.numpy())
