"""Writes models/detr-resnet-50.onnx: DETR's graph, without its weights.

Each weight is a reference to a byte range of the publisher's model.safetensors, so the file
that users download is used as it is, and nobody needs PyTorch.

    python scripts/detr_graph.py model.safetensors models/detr-resnet-50.onnx

Needs the `onnx` package.
"""

import argparse
import json
import math
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS_FILE = "model.safetensors"
BACKBONE = "model.backbone.conv_encoder.model"
BLOCKS_PER_STAGE = (3, 4, 6, 3)
WIDTH = 256
HEADS = 8
LAYERS = 6
QUERIES = 100
CLASSES = 92


class Graph:
    """Collects nodes. Every method returns the name of the tensor that it made."""

    def __init__(self, safetensors: Path) -> None:
        with safetensors.open("rb") as file:
            (header_size,) = struct.unpack("<Q", file.read(8))
            self.header = json.loads(file.read(header_size))
        self.data_start = 8 + header_size
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, TensorProto] = {}

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: float | list[int]) -> str:
        output = output or f"t{len(self.nodes)}"
        node = helper.make_node(kind, inputs, [output])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return output

    def weight(self, name: str) -> str:
        entry = self.header[name]
        start, end = entry["data_offsets"]
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=entry["shape"])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", WEIGHTS_FILE), ("offset", self.data_start + start), ("length", end - start)):
            tensor.external_data.add(key=key, value=str(value))
        self.tensors[name] = tensor
        return name

    def constant(self, values: float | list[int] | list[float], dtype: str = "float32") -> str:
        name = f"c{len(self.tensors)}"
        self.tensors[name] = numpy_helper.from_array(np.array(values, dtype), name)
        return name

    def integers(self, *values: int) -> str:
        return self.constant(list(values), "int64")

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.integers(*shape))

    def linear(self, x: str, name: str, output: str = "") -> str:
        product = self.op("MatMul", x, self.op("Transpose", self.weight(f"{name}.weight")))
        return self.op("Add", product, self.weight(f"{name}.bias"), output=output)

    def layer_norm(self, x: str, name: str) -> str:
        return self.op("LayerNormalization", x, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"))

    def conv_norm(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        padding = self.header[f"{conv}.weight"]["shape"][-1] // 2
        x = self.op("Conv", x, self.weight(f"{conv}.weight"), strides=[stride] * 2, pads=[padding] * 4)
        statistics = (self.weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var"))
        return self.op("BatchNormalization", x, *statistics)


def resnet(g: Graph, x: str) -> str:
    x = g.op("Relu", g.conv_norm(x, f"{BACKBONE}.conv1", f"{BACKBONE}.bn1", 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(BLOCKS_PER_STAGE, 1):
        for block in range(blocks):
            name = f"{BACKBONE}.layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            y = g.op("Relu", g.conv_norm(x, f"{name}.conv1", f"{name}.bn1"))
            y = g.op("Relu", g.conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride))
            y = g.conv_norm(y, f"{name}.conv3", f"{name}.bn3")
            if block == 0:
                x = g.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = g.op("Relu", g.op("Add", x, y))
    return x


def sine_positions(g: Graph, features: str) -> str:
    """[1, cells, WIDTH]: waves of each cell's row, then of its column, for any picture size."""
    half = WIDTH // 2
    cells = g.op("Shape", features, start=2)
    ones = g.op("Expand", g.constant(1.0), cells)
    frequencies = g.constant([2 * math.pi / 10000 ** (2 * (i // 2) / half) for i in range(half)])
    # Odd channels are cosines: sines a quarter of a turn ahead.
    phases = g.constant([i % 2 * math.pi / 2 for i in range(half)])
    waves = []
    for axis in (0, 1):
        index = g.op("CumSum", ones, g.constant(axis, "int64"))
        count = g.op("Cast", g.op("Gather", cells, g.integers(axis)), to=TensorProto.FLOAT)
        fraction = g.reshape(g.op("Div", index, count), 1, -1, 1)
        waves.append(g.op("Sin", g.op("Add", g.op("Mul", fraction, frequencies), phases)))
    return g.op("Concat", *waves, axis=2)


def attend(g: Graph, name: str, x: str, x_positions: str, memory: str, memory_positions: str) -> str:
    """Attention from `x` to `memory`, with its residual and norm. Values carry no positions."""

    def heads(source: str, projection: str, order: list[int]) -> str:
        split = g.reshape(g.linear(source, f"{name}.{projection}"), 1, -1, HEADS, WIDTH // HEADS)
        return g.op("Transpose", split, perm=order)

    queries = heads(g.op("Add", x, x_positions), "q_proj", [0, 2, 1, 3])
    keys = heads(g.op("Add", memory, memory_positions), "k_proj", [0, 2, 3, 1])
    values = heads(memory, "v_proj", [0, 2, 1, 3])
    scores = g.op("Mul", g.op("MatMul", queries, keys), g.constant((WIDTH // HEADS) ** -0.5))
    mixed = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), values), perm=[0, 2, 1, 3])
    y = g.linear(g.reshape(mixed, 1, -1, WIDTH), f"{name}.out_proj")
    return g.layer_norm(g.op("Add", x, y), f"{name}_layer_norm")


def feed_forward(g: Graph, name: str, x: str) -> str:
    y = g.linear(g.op("Relu", g.linear(x, f"{name}.fc1")), f"{name}.fc2")
    return g.layer_norm(g.op("Add", x, y), f"{name}.final_layer_norm")


def detr(g: Graph) -> onnx.ModelProto:
    projection = (g.weight(f"model.input_projection.{part}") for part in ("weight", "bias"))
    features = g.op("Conv", resnet(g, "pixel_values"), *projection)
    positions = sine_positions(g, features)
    memory = g.op("Transpose", g.reshape(features, 1, WIDTH, -1), perm=[0, 2, 1])
    for layer in range(LAYERS):
        name = f"model.encoder.layers.{layer}"
        memory = feed_forward(g, name, attend(g, f"{name}.self_attn", memory, positions, memory, positions))

    queries = g.weight("model.query_position_embeddings.weight")
    x = g.op("Expand", g.constant(0.0), g.integers(1, QUERIES, WIDTH))
    for layer in range(LAYERS):
        name = f"model.decoder.layers.{layer}"
        x = attend(g, f"{name}.self_attn", x, queries, x, queries)
        x = feed_forward(g, name, attend(g, f"{name}.encoder_attn", x, queries, memory, positions))
    x = g.layer_norm(x, "model.decoder.layernorm")

    g.linear(x, "class_labels_classifier", output="logits")
    for layer in range(2):
        x = g.op("Relu", g.linear(x, f"bbox_predictor.layers.{layer}"))
    g.op("Sigmoid", g.linear(x, "bbox_predictor.layers.2"), output="pred_boxes")

    inputs = [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, [1, 3, "height", "width"])]
    outputs = [
        helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, QUERIES, CLASSES]),
        helper.make_tensor_value_info("pred_boxes", TensorProto.FLOAT, [1, QUERIES, 4]),
    ]
    graph = helper.make_graph(g.nodes, "detr-resnet-50", inputs, outputs, list(g.tensors.values()))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_graph(build: Callable[[Graph], onnx.ModelProto], usage: str | None) -> None:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("safetensors", type=Path, help="the publisher's weights; only the header is read")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.write_bytes(build(Graph(arguments.safetensors)).SerializeToString())


if __name__ == "__main__":
    write_graph(detr, __doc__)
