"""The graph of YOLOX-s with random weights, for its cost: the layers of "YOLOX: Exceeding YOLO Series in 2021"
(Ge and others) at depth 0.33 and width 0.5, exported as its publisher does, without decoding.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

SIDE = 640
CLASSES = 80
HEAD_WIDTH = 128
CELLS = sum((SIDE // stride) ** 2 for stride in (8, 16, 32))
# The sample is large and made of squares, or real pictures would excite the layers far more than it does.
SAMPLE_SIDE = 640
SQUARE = 32
# As in training, so that almost no cell holds an object.
SCORE_BIAS = -4.6

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Map:
    """A tensor's name, and its values for a sample picture, by which each layer's weights are scaled."""

    name: str
    sample: Floats

    @property
    def channels(self) -> int:
        return len(self.sample)


class Writer:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def constant(self, values: NDArray[np.generic]) -> str:
        self.tensors.append(numpy_helper.from_array(values, f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def node(self, op: str, *inputs: str, **attributes: int | str | list[int]) -> str:
        node = helper.make_node(op, inputs, [f"n{len(self.nodes)}"])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return str(node.output[0])

    def conv(self, source: Map, width: int, kernel: int = 1, stride: int = 1, bias: float = 0) -> Map:
        pad = kernel // 2
        windows = sliding_window_view(np.pad(source.sample, [(0, 0), (pad, pad), (pad, pad)]), (kernel, kernel), (1, 2))
        weights = self.random.standard_normal((width, source.channels, kernel, kernel), np.float32)
        sums = np.einsum("oiyx,ihwyx->ohw", weights, windows[:, ::stride, ::stride], optimize=True)
        constants = self.constant(weights / sums.std()), self.constant(np.full(width, bias, np.float32))
        name = self.node(
            "Conv", source.name, *constants, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4
        )
        return Map(name, sums / sums.std() + bias)

    def block(self, source: Map, width: int, kernel: int = 1, stride: int = 1) -> Map:
        sums = self.conv(source, width, kernel, stride)
        name = self.node("Mul", sums.name, self.node("Sigmoid", sums.name))
        return Map(name, (sums.sample / (1 + np.exp(-sums.sample))).astype(np.float32))

    def join(self, *parts: Map) -> Map:
        name = self.node("Concat", *(part.name for part in parts), axis=1)
        return Map(name, np.concatenate([part.sample for part in parts]))

    def every_second(self, name: str, start: int, axis: int) -> str:
        return self.node("Slice", name, *(self.constant(np.array([value])) for value in (start, SIDE, axis, 2)))

    def focus(self, picture: Map) -> Map:
        def phase(y: int, x: int) -> Map:
            return Map(self.every_second(self.every_second(picture.name, y, 2), x, 3), picture.sample[:, y::2, x::2])

        return self.block(self.join(phase(0, 0), phase(1, 0), phase(0, 1), phase(1, 1)), 32, 3)

    def stage(self, source: Map, width: int, depth: int = 1, has_shortcuts: bool = False) -> Map:
        """A cross-stage partial block."""
        main, bypass = self.block(source, width // 2), self.block(source, width // 2)
        for _ in range(depth):
            step = self.block(self.block(main, width // 2), width // 2, 3)
            main = Map(self.node("Add", step.name, main.name), step.sample + main.sample) if has_shortcuts else step
        return self.block(self.join(main, bypass), width)

    def pool(self, source: Map, kernel: int) -> Map:
        pad = kernel // 2
        padded = np.pad(source.sample, [(0, 0), (pad, pad), (pad, pad)], "edge")
        name = self.node("MaxPool", source.name, kernel_shape=[kernel] * 2, pads=[pad] * 4)
        return Map(name, sliding_window_view(padded, (kernel, kernel), (1, 2)).max((3, 4)))

    def double(self, source: Map) -> Map:
        region, scales = (self.constant(np.array(values, np.float32)) for values in ([], [1, 1, 2, 2]))
        options = {"coordinate_transformation_mode": "asymmetric", "mode": "nearest", "nearest_mode": "floor"}
        name = self.node("Resize", source.name, region, scales, **options)
        return Map(name, source.sample.repeat(2, 1).repeat(2, 2))

    def backbone(self, picture: Map) -> tuple[Map, Map, Map]:
        finest = self.stage(self.block(self.focus(picture), 64, 3, 2), 64, 1, True)
        fine = self.stage(self.block(finest, 128, 3, 2), 128, 3, True)
        middle = self.stage(self.block(fine, 256, 3, 2), 256, 3, True)
        narrow = self.block(self.block(middle, 512, 3, 2), 256)
        pooled = self.block(self.join(narrow, *(self.pool(narrow, kernel) for kernel in (5, 9, 13))), 512)
        return fine, middle, self.stage(pooled, 512)

    def neck(self, fine: Map, middle: Map, coarse: Map) -> tuple[Map, Map, Map]:
        top = self.block(coarse, 256)
        between = self.block(self.stage(self.join(self.double(top), middle), 256), 128)
        small = self.stage(self.join(self.double(between), fine), 128)
        medium = self.stage(self.join(self.block(small, 128, 3, 2), between), 256)
        return small, medium, self.stage(self.join(self.block(medium, 256, 3, 2), top), 512)

    def head(self, level: Map) -> str:
        stem = self.block(level, HEAD_WIDTH)
        for_classes, for_boxes = (self.block(self.block(stem, HEAD_WIDTH, 3), HEAD_WIDTH, 3) for _ in range(2))
        classes = self.node("Sigmoid", self.conv(for_classes, CLASSES, bias=SCORE_BIAS).name)
        boxes = self.conv(for_boxes, 4).name
        objectness = self.node("Sigmoid", self.conv(for_boxes, 1, bias=SCORE_BIAS).name)
        joined = self.node("Concat", boxes, objectness, classes, axis=1)
        return self.node("Reshape", joined, self.constant(np.array([1, 5 + CLASSES, -1])))


def write(path: Path) -> Path:
    writer = Writer()
    colours = 255 * writer.random.random((3, SAMPLE_SIDE // SQUARE, SAMPLE_SIDE // SQUARE), np.float32)
    picture = Map("images", colours.repeat(SQUARE, 1).repeat(SQUARE, 2))
    levels = [writer.head(level) for level in writer.neck(*writer.backbone(picture))]
    output = writer.node("Transpose", writer.node("Concat", *levels, axis=2), perm=[0, 2, 1])
    inputs = [helper.make_tensor_value_info(picture.name, TensorProto.FLOAT, [1, 3, SIDE, SIDE])]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, CELLS, 5 + CLASSES])]
    graph = helper.make_graph(writer.nodes, "yolox-s", inputs, outputs, writer.tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)
    return path
