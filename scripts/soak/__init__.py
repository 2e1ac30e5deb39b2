"""A load test for contributors; CONTRIBUTING.md describes it."""
