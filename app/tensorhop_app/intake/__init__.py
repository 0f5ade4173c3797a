"""The writing half of the service: the way from a batch or a recording to the history."""
