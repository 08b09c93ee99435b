"""The faults that reading or building a graph can run into."""

from graphopt.errors import Rule

DUPLICATE_NAME = Rule(
    "E001",
    "duplicate-name",
    "error",
    "Two nodes, or two different functions, have the same name.",
    "Inputs refer to nodes by name, so TensorFlow refuses a graph in which a name is ambiguous. This "
    "usually comes from concatenating two graphs. Rename one of the two, or import one under a prefix.",
)
MALFORMED_INPUT = Rule(
    "E002",
    "malformed-input",
    "error",
    "An input is not spelled as TensorFlow expects.",
    "A node lists its data inputs (`node` or `node:1`) and then its control inputs (`^node`). Inside a "
    "function, a data input is an argument's name or `node:output_name:index`. TensorFlow refuses "
    "anything else, including a data input after a control input.",
)
MISSING_INPUT = Rule(
    "E003",
    "missing-input",
    "error",
    "An input names a node that is not in the graph.",
    "TensorFlow refuses the whole graph, even if nothing needs the node. This usually comes from a script "
    "that removed or renamed a node but not its readers. Text graphs for OpenCV look like this too: they "
    "name weights that live in a separate .pb file, and only that file is a TensorFlow graph.",
)
INVALID_ATTR = Rule(
    "E004",
    "invalid-attr",
    "error",
    "An attr has a value that its op does not allow.",
    "The value is of the wrong kind (a string for an int, say), is not among the allowed types or "
    "strings, or is below the minimum. TensorFlow refuses the graph. `_class` must be a list of strings.",
)
