"""Finding a template's turn format, and what else it can do, by rendering probes."""
