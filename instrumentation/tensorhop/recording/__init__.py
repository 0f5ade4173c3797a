"""Makes spans of a model's requests, and holds them until they are exported."""
