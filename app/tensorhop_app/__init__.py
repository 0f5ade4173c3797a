"""The tensorhop service and the verbs of the command line that need it."""
