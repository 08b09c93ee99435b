"""Running a graph in numpy, and comparing two graphs by their results."""
