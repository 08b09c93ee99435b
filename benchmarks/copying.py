"""Copy a folder and flush its files to disk: the least that rewriting a model can cost."""

import os
import shutil
import sys


def copy_and_flush(source, destination):
    shutil.copyfile(source, destination)
    with open(destination, "r+b") as file:
        os.fsync(file.fileno())


if __name__ == "__main__":
    shutil.copytree(sys.argv[1], sys.argv[2], copy_function=copy_and_flush)
