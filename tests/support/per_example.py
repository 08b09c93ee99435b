"""Judge a new batch size with TensorFlow: the result on a batch, against the original on each example."""

import numpy as np

from tests.support import oracle

ROUNDING = "a kernel may add in another order for another batch size"
EXAMPLES = 3


def _has_batch(feed):
    return bool(feed["shape"])


class Examples:
    """What an original GraphDef gives for each of a few examples, run alone or as a batch of copies."""

    def __init__(self, graph_def, spec, old_size):
        self.fetches = [name if ":" in name else f"{name}:0" for name in spec["fetches"]]
        feeds = {
            name: feed | {"shape": [EXAMPLES, *feed["shape"][1:]]} if _has_batch(feed) else feed
            for name, feed in spec["feeds"].items()
        }
        # Two seeds, so that each flag is once false and once true.
        self.feeds = [oracle.make_feeds({"feeds": feeds}, seed) for seed in range(2)]
        with oracle.open_session(graph_def) as session:
            self.results = [
                [
                    [np.split(value, old_size)[0] for value in session.run(self.fetches, own)]
                    for own in (_rows(feeds, [index] * old_size) for index in range(EXAMPLES))
                ]
                for feeds in self.feeds
            ]

    def are_told_apart(self):
        """Whether a result that swapped two examples would be caught."""
        first, second, *_ = self.results[0]
        return oracle.first_difference(self.fetches, [first], [second], ROUNDING) is not None

    def difference(self, graph_def, size, axis=0):
        """None if the GraphDef is right, else the first difference. An open batch is tried at two sizes.

        `axis` is where the outputs have the batch. It can be other than 0 only if the old size is 1.
        """
        counts, declared = ((EXAMPLES, 2), None) if size == "dynamic" else ((size, size), size)
        with oracle.open_session(graph_def) as session:
            for count, feeds, results in zip(counts, self.feeds, self.results, strict=True):
                for name in (name for name, value in feeds.items() if value.ndim):
                    if (found := session.graph.get_tensor_by_name(name).shape[:1]).as_list() != [declared]:
                        return f"{name} declares a batch of {found}"
                expected = [np.concatenate(values, axis) for values in zip(*results[:count], strict=True)]
                actual = session.run(self.fetches, _rows(feeds, range(count)))
                if problem := oracle.first_difference(self.fetches, [expected], [actual], ROUNDING):
                    return problem
        return None


def _rows(feeds, indices):
    return {name: value[list(indices)] if value.ndim else value for name, value in feeds.items()}
