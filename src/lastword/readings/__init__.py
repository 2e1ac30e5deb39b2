"""Reads numbers, dates and labels as people write them. A reading always accounts for the whole text."""
