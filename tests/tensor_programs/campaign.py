"""Which checks a seed gets."""

import random
from functools import partial

import graphopt
from tests.support import freezing
from tests.tensor_programs import checks, saved_models
from tests.tensor_programs.program import make_program

_REWRITES = (graphopt.fold, graphopt.optimize)


def is_traced(seed):
    """Tracing, saving and loading cost as much as twenty other programs, so few seeds do it."""
    return seed % 100 == 7


def checks_for(seed, folder):
    """Each check of the seed's program by name, ready to call. SavedModels are written in `folder`."""
    if is_traced(seed):
        model = saved_models.TracedModel(seed, folder)
        found = {rewrite.__name__: partial(model.check, rewrite) for rewrite in _REWRITES}
        return found | {"traced and frozen": model.check_frozen}
    program, rng = make_program(seed), random.Random(seed)
    found = {rewrite.__name__: partial(checks.check_rewrite, program, rewrite) for rewrite in _REWRITES}
    if seed % 2:  # without the forms that converters need, passes go further
        found["optimize for TensorFlow"] = partial(
            checks.check_rewrite, program, partial(graphopt.optimize, target="tensorflow")
        )
    if seed % 10 == 3:
        rewrite = _REWRITES[seed // 10 % 2]
        found[f"{rewrite.__name__} as a SavedModel"] = partial(
            saved_models.check_wrapped, program, rewrite, folder
        )
    if not any(node.op == "VarHandleOp" for node in program.graph_def.node):  # a written one cannot be frozen
        if seed % 2 == 0:
            name, rewrite = rng.choice(list(freezing.FOR_TARGETS.items()))
            found[name] = partial(checks.check_from_file, program, rewrite, folder)
        if seed % 3 == 0:
            name, rewrite = rng.choice([*freezing.REWRITES.items(), *freezing.FOR_TARGETS.items()])
            found[f"{name} with a checkpoint"] = partial(checks.check_frozen, program, rewrite, rng, folder)
    return found | {"Session": partial(checks.check_session, program)}
