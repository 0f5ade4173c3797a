"""Pure functions from the spans of a finished request, and model configs, to its copies and round trips."""
