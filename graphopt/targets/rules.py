"""The three ways in which a node can keep a graph from a runtime."""

from graphopt.errors import Rule

_HOW = "`--target` or `target` selects this rule, and `graphopt targets` describes the runtimes."

MISSING_OP = Rule(
    "T001",
    "missing-op",
    "error",
    "The target has no such op, or none for this dtype.",
    "The converter or the runtime then refuses the whole model. `graphopt optimize --target` rewrites the "
    f"ops that it can, and the remedy says what to do about the rest. {_HOW}",
)
REFUSED_FORM = Rule(
    "T002",
    "refused-form",
    "error",
    "The target has the op, but does not take it in this form.",
    f"The cause is an attr, a rank, a shape or value that is not known, or a neighbouring node. {_HOW}",
)
WRONG_RESULT = Rule(
    "T003",
    "wrong-result",
    "error",
    "The target loads the node, but its result differs from TensorFlow's.",
    f"Nothing fails, so only a comparison of the results would show it. {_HOW}",
)
