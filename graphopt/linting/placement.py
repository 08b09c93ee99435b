"""Rules on where nodes can run: kernels, devices and colocation."""

from collections.abc import Iterator
from functools import cache

from graphopt.analysis.colocation import colocation_links, device_conflicts, parse_device
from graphopt.analysis.compiled import functions_without_cpu_kernels
from graphopt.analysis.cpu_runtime import (
    CHANNELS_LAST_ON_CPU,
    NOT_PLACED_CHANNELS_FIRST,
    exists_everywhere,
    is_spelled_for_cpp,
    kernel_test,
    layout_fault,
    needs_kernel,
    unsupported_dtypes,
)
from graphopt.errors import Diagnostic, Rule
from graphopt.ir.faults import INVALID_ATTR
from graphopt.ir.node import COLOCATION_ATTR, Node, stored_attrs
from graphopt.linting.severity import unless_needed
from graphopt.linting.subject import Subject

NO_KERNEL = Rule(
    "E019",
    "no-kernel",
    "error",
    "TensorFlow has no CPU kernel for an op with these dtypes.",
    "An op's signature allows more dtypes than it has kernels for: RealDiv takes int32, for one, and "
    "cannot run on it. TensorFlow places every node of the graph before it runs any, so even an unused "
    "node makes it fail. Ignore this rule if the model runs only on a device that has the kernel. What XLA "
    "compiles is not reported, since it brings its own kernels.",
)
NEEDS_ACCELERATOR = Rule(
    "W003",
    "needs-accelerator",
    "warning",
    "A node is meant for a GPU, a TPU or XLA, and cannot run on a CPU.",
    "Ops such as CudnnRNN and the TPU ops have no CPU kernel at all, and a node pinned to a GPU may use "
    "dtypes that only a GPU supports. A machine without that device cannot run any part of the graph.",
)


def check_kernels(subject: Subject) -> Iterator[Diagnostic]:
    elsewhere, lacks_kernel = functions_without_cpu_kernels(subject.graph), kernel_test()
    for function, node in subject.nodes(set(filter(needs_kernel, subject.ops))):
        if function in elsewhere or node.name in subject.malformed[function]:
            continue
        if lacks_kernel(node, subject.body(function)):
            finding = _no_kernel(node, function)
            yield finding if function is None else unless_needed(finding, subject)


def _no_kernel(node: Node, function: str | None) -> Diagnostic:
    message = f"uses {node.op}, which has no CPU kernel"
    if (types := unsupported_dtypes(node)) is None:
        remedy = "Export the model for a CPU, unless it only ever runs on that device."
        return NEEDS_ACCELERATOR.at(node.name, message, remedy=remedy, function=function)
    rule = NO_KERNEL if (parse_device(node.device) or {}).get("type", "CPU") == "CPU" else NEEDS_ACCELERATOR
    message += f" for {types}"
    return rule.at(node.name, message, remedy="Cast to a dtype that the op supports.", function=function)


CHANNELS_FIRST = Rule(
    "W015",
    "channels-first",
    "warning",
    "An op takes its channels first, which a CPU may not support.",
    "TensorFlow's own CPU kernels for convolutions, pools, DepthToSpace and SpaceToDepth take only NHWC or "
    "NDHWC. With NCHW or NCDHW the model needs a GPU or, for convolutions and pools, oneDNN, which not "
    "every build and processor has. What XLA compiles is not reported.",
)


def check_layouts(subject: Subject) -> Iterator[Diagnostic]:
    suspects = [
        (function, node, message)
        for function, node in subject.nodes(CHANNELS_LAST_ON_CPU)
        if (message := layout_fault(node))
    ]
    elsewhere = functions_without_cpu_kernels(subject.graph) if suspects else set()
    for function, node, message in suspects:
        stops_placement = function is None and node.op in NOT_PLACED_CHANNELS_FIRST
        if function not in elsewhere and (stops_placement or node.name in subject.needed.get(function, ())):
            remedy = "Run `graphopt optimize IN OUT --layout NHWC`, unless the model only ever runs on a GPU."
            yield CHANNELS_FIRST.at(node.name, message, remedy=remedy, function=function)


MISSING_COLOCATION = Rule(
    "E020",
    "missing-colocation",
    "error",
    "A node is colocated with a node that is not in the graph.",
    "`_class: loc:@name` asks for the same device as `name`. Python refuses to import the graph if that "
    "node is gone, which is common after pruning or freezing. Inside a function TensorFlow accepts it, so "
    "it is not reported there.",
)


def check_colocation(subject: Subject) -> Iterator[Diagnostic]:
    graph = subject.graph
    for name, target in dict.fromkeys(colocation_links(graph)):
        if target not in graph:
            message = f"is colocated with '{target}', which is not in the graph"
            yield MISSING_COLOCATION.at(name, message, remedy="`graphopt fold IN OUT` removes the entry.")
    for node in graph:
        attr = stored_attrs(node).get(COLOCATION_ATTR)
        if attr is not None and attr.WhichOneof("value") not in (None, "list"):
            message = f"has an attr '{COLOCATION_ATTR}' that is not a list of strings"
            yield INVALID_ATTR.at(node.name, message, remedy='Write it as list { s: "loc:@name" }.')


MALFORMED_DEVICE = Rule(
    "E021",
    "malformed-device",
    "error",
    "A node's device is not a device name.",
    "A device is written `/job:NAME/replica:N/task:N/device:TYPE:N`, and each part is optional. TensorFlow "
    "refuses anything else, even with soft placement.",
)
DEVICE_PIN = Rule(
    "W004",
    "device-pin",
    "warning",
    "A node is pinned to a device that not every machine has.",
    "Pins such as `/device:GPU:0` or `/job:ps/task:1` are left from training. Where the device is "
    "missing, the graph fails unless the session allows soft placement. The first local CPU exists "
    "everywhere, and is not reported.",
)
DEVICE_CONFLICT = Rule(
    "W005",
    "device-conflict",
    "warning",
    "Colocated nodes ask for different devices.",
    'Without soft placement, a C++ session fails with "Cannot colocate nodes". Importing in Python hides '
    "the conflict by overwriting the devices, so it often shows only in production.",
)
PYTHON_ONLY_DEVICE = Rule(
    "W016",
    "python-only-device",
    "warning",
    "A node's device is spelled in a way that only Python accepts.",
    "Python corrects `/device:cpu:0`, `CPU:0` or `/cpu` as it imports a graph. The C++ loader, and so "
    "TensorFlow Serving and the Java, Go and C APIs, takes them as they are and refuses the model. Write "
    "`/device:CPU:0`.",
)

_CLEAR = "`graphopt fold IN OUT --clear-devices` removes all pins."


def check_devices(subject: Subject) -> Iterator[Diagnostic]:
    parse, is_everywhere = cache(parse_device), cache(exists_everywhere)
    for body in subject.bodies:
        function = body.function_name
        pinned = [node for node in body if node.device]
        for node in pinned:
            if parse(node.device) is None:
                message = f"has the malformed device '{node.device}'"
                finding = MALFORMED_DEVICE.at(node.name, message, remedy=_CLEAR, function=function)
                yield finding if function is None else unless_needed(finding, subject)
                continue
            if not is_spelled_for_cpp(node.device):
                message = f"has the device '{node.device}', which the C++ loader does not accept"
                yield PYTHON_ONLY_DEVICE.at(node.name, message, remedy=_CLEAR, function=function)
            if not is_everywhere(node.device):
                message = f"is pinned to '{node.device}'"
                yield DEVICE_PIN.at(node.name, message, remedy=_CLEAR, function=function)
        for first, second in device_conflicts(body) if pinned else ():
            message = f"is on '{second.device}' but is colocated with '{first.name}' on '{first.device}'"
            yield DEVICE_CONFLICT.at(
                second.name, message, remedy=_CLEAR, related=[first.name], function=function
            )
