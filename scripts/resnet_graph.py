"""Writes models/resnet-18.onnx: ResNet-18's graph, whose weights are byte ranges of timm's model.safetensors.

    python scripts/resnet_graph.py model.safetensors models/resnet-18.onnx

Needs the `onnx` package.
"""

import onnx
from onnx import TensorProto, helper

from detr_graph import Graph, write_graph

STAGES = 4
BLOCKS = 2
CLASSES = 1000


def convolution(g: Graph, x: str, name: str, norm: str, stride: int) -> str:
    kernel = g.header[f"{name}.weight"]["shape"][-1]
    x = g.op("Conv", x, g.weight(f"{name}.weight"), strides=[stride] * 2, pads=[kernel // 2] * 4)
    statistics = (g.weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var"))
    return g.op("BatchNormalization", x, *statistics)


def block(g: Graph, x: str, name: str, stride: int) -> str:
    y = g.op("Relu", convolution(g, x, f"{name}.conv1", f"{name}.bn1", stride))
    y = convolution(g, y, f"{name}.conv2", f"{name}.bn2", 1)
    if stride > 1:
        x = convolution(g, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return g.op("Relu", g.op("Add", y, x))


def resnet(g: Graph) -> onnx.ModelProto:
    x = g.op("Relu", convolution(g, "pixels", "conv1", "bn1", 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, STAGES + 1):
        for number in range(BLOCKS):
            x = block(g, x, f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1)
    x = g.op("Flatten", g.op("GlobalAveragePool", x))
    g.op("Gemm", x, g.weight("fc.weight"), g.weight("fc.bias"), output="logits", transB=1)

    inputs = [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, "height", "width"])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])]
    graph = helper.make_graph(g.nodes, "resnet-18", inputs, outputs, list(g.tensors.values()))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    write_graph(resnet, __doc__)
