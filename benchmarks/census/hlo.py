"""Reads the text of a program that XLA has compiled, and the bytes that each kernel moves."""

import math
import re
from typing import NamedTuple

INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")
COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{")
ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
READS_A_PART = {"slice", "dynamic-slice", "gather"}
ELEMENTWISE = {"add", "subtract", "multiply", "maximum", "minimum", "and", "or", "convert"}
ELEMENTWISE |= {"shift-left", "shift-right-logical", "compare", "select"}
# For each, which operand holds what it writes.
WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": -1}
LIBRARIES = "__cudnn", "__cublas"


class Instruction(NamedTuple):
    name: str
    sizes: list[float]
    """The bytes of each of its results."""
    operation: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> float:
        return sum(self.sizes)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    def called(self, role: str) -> str:
        return self.attribute(rf"\b{role}=%([^\s,]+)")


type Computation = dict[str, Instruction]


class Module:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, Computation] = {}
        body: Computation = {}
        for line in text.splitlines():
            if head := COMPUTATION.fullmatch(line):
                body = self.computations[head[2]] = {}
                if head[1]:
                    self.entry = head[2]
            elif found := INSTRUCTION.fullmatch(line):
                name, shape, operation, operands, attributes = found.groups("")
                names = re.findall(r"%([^\s,)]+)", operands)
                body[name] = Instruction(name, _sizes(shape), operation, names, attributes)

    def bytes_moved(self, kernel: Instruction, beside: Computation) -> float:
        """Each operand is read once and each result written once, or the part that is used."""
        if kernel.operation in READS_A_PART:
            return 2 * kernel.size
        if kernel.operation in ("fusion", "fusion-start"):
            return _fusion_bytes(self.computations[kernel.called("calls")])
        written, read = kernel.size, [beside[name].size for name in kernel.operands]
        target = kernel.attribute(r'custom_call_target="([^"]*)"')
        if target.startswith(LIBRARIES):
            written = kernel.sizes[0]  # The rest is room that it may work in.
        elif "painter" in target:
            read[0] = min(read[0], written)  # Like a gather, it takes a little of all the art.
        return written + sum(read)


def _sizes(shape: str) -> list[float]:
    return [
        int(bits or 8) / 8 * math.prod(map(int, filter(None, sides.split(","))))
        for _, bits, sides in ARRAY.findall(shape)
    ]


def _fusion_bytes(fused: Computation) -> float:
    users: dict[str, list[Instruction]] = {name: [] for name in fused}
    for instruction in fused.values():
        for operand in instruction.operands:
            users[operand].append(instruction)

    # For each array, the share of it that each later reader takes, through element-wise steps.
    shares: dict[str, dict[str, float]] = {}
    for name, array in reversed(fused.items()):
        found = shares[name] = {} if users[name] else {name: 1}
        for user in users[name]:
            is_source = user.operands[0] == name
            if user.operation == "bitcast" or (user.operation in ELEMENTWISE and shares[user.name]):
                found |= shares[user.name]
            elif user.operation in READS_A_PART and is_source:
                found[user.name] = user.size / (array.size or 1)
            elif not (user.operation in WRITES_A_PART and is_source):
                found[user.name] = 1

    def read(array: Instruction) -> float:
        """How much of it the kernel touches. What it updates in place, it does not read."""
        return array.size * min(1, sum(shares[array.name].values()))

    def written(result: Instruction) -> float:
        if result.operation in ("tuple", "bitcast"):
            return sum(written(fused[name]) for name in result.operands)
        if result.operation in WRITES_A_PART:
            return fused[result.operands[WRITES_A_PART[result.operation]]].size
        return result.size

    *_, root = fused.values()
    return written(root) + sum(read(x) for x in fused.values() if x.operation == "parameter")
