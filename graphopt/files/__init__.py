"""Bytes to Graph and back: GraphDefs, MetaGraphs and SavedModels, binary and text."""
