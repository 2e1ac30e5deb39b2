"""The corrections that a decoder applies, one rule in each module."""
