"""The answers of the HTTP API, as docs/api.md describes them."""
