"""Runs many decoders on one back end, in shared passes."""
