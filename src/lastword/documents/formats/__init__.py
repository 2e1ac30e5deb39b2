"""One module for each format. They give raw pages, which `reading.py` normalises and holds to the limits."""
