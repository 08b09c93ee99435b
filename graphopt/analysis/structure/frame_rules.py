"""The ways in which a graph's loops can be malformed."""

from graphopt.errors import Rule

FRAME_MISMATCH = Rule(
    "D011",
    "frame-mismatch",
    "error",
    "A node has inputs from different loop frames.",
    "All inputs of a node, control inputs too, must come from the same loop. A value gets into a loop "
    "through an Enter and out through an Exit, and a Const is inside only by its control input. "
    "TensorFlow imports such a graph, fails when it runs, and often blames a Merge far away. The usual "
    "cause is a tool that stripped control inputs.",
)
EXIT_OUTSIDE_FRAME = Rule(
    "D012",
    "exit-outside-frame",
    "error",
    "An Exit is in no loop.",
    "An Exit passes a value from a loop to the frame around it, so its input must come from behind an "
    "Enter. TensorFlow imports the graph and fails when it runs the node.",
)
INVALID_FRAME = Rule(
    "D013",
    "invalid-frame",
    "error",
    "A loop has no name, two parents, two conditions, or a variable that cannot start.",
    "The `frame_name` of its Enters identifies a loop. TensorFlow refuses to run one whose name is empty, "
    "that is entered from two different frames, that has two LoopCond nodes, or whose Merge has other "
    "than one initial value or waits for a NextIteration by a control input. "
    "Two loops come to share a name when a graph is copied into itself.",
)
SEVERAL_BACK_EDGES = Rule(
    "D014",
    "several-next-iterations",
    "error",
    "A Merge has more than one NextIteration input.",
    "TensorFlow's executor runs such a loop, but XLA and the tools that turn loops into While ops refuse "
    "it. graphopt does not analyse the loop: what depends on it is `undecided`, and `fold` removes only "
    "the branches that it can prove dead regardless.",
)
STALLED_LOOP = Rule(
    "D015",
    "stalled-loop",
    "error",
    "A loop needs, in every iteration, a value that enters only the first.",
    "An Enter without `is_constant` delivers its value to iteration 0 alone, which suits the initial value "
    "of a loop variable. Any other reader waits for ever in later iterations, so the loop stops without "
    "an error and its Exits never get a value.",
)
IRREGULAR_LOOP = Rule(
    "D016",
    "irregular-loop",
    "warning",
    "A NextIteration is used for something other than the back edge of a loop variable.",
    "In the loops that TensorFlow builds, a NextIteration is inside a frame and is read only by Merges. "
    "The executor runs other arrangements, but XLA does not, and graphopt does not analyse them: what "
    "depends on the loop is `undecided`.",
)
