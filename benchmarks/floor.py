"""The floor: import graphopt's libraries, and copy a GraphDef through protobuf.

python -m benchmarks.floor IN.pb OUT.pb
"""

import sys
from pathlib import Path

import click  # noqa: F401
import networkx  # noqa: F401
import numpy  # noqa: F401

from graphopt.schema import pb

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_bytes(pb.GraphDef.FromString(source.read_bytes()).SerializeToString())
