"""Run one byte-level target under atheris, which steers its mutations by coverage.

    python -m tests.fuzz.guided text FIRST STOP

It tries STOP - FIRST inputs, with FIRST as the seed.
It stops at the first input that fails, and keeps it in build/fuzz/.
"""

import shutil
import sys

import atheris

with atheris.instrument_imports(include=["graphopt"]):
    from tests.fuzz.campaign import FINDINGS, SECONDS, cap_memory
    from tests.fuzz.readers import READERS


def main(target, first, stop):
    reader, folder = READERS[target], FINDINGS / f"running-{target}-{first}"
    shutil.rmtree(folder, ignore_errors=True)
    (corpus := folder / "corpus").mkdir(parents=True)
    for number, data in enumerate(reader.seeds()):
        (corpus / str(number)).write_bytes(data)
    flags = {
        "seed": first % 2**31 + 1,  # to libFuzzer, 0 means any
        "runs": stop - first,
        "timeout": SECONDS,
        "artifact_prefix": f"{FINDINGS / target}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    cap_memory()
    atheris.Setup(arguments, lambda data: reader.read(data, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
