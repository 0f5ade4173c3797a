"""How data flows through a model's source. It reads files and runs none of them; `flow.DataFlow` is the way in."""
