"""The entry point, and the verbs that must work with the standard library alone."""
