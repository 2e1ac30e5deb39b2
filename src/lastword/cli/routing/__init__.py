"""`lastword serve` as a router, and as one of a router's children."""
