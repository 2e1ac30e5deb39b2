"""Several models on one port: a process for each, and a proxy that chooses by a request's `model`."""
