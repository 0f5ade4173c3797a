"""The reading half of the service: the answers of the HTTP API, made from the history."""
