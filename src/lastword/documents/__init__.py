"""Files in, as text and pages, and tables out."""
