"""Links, encodes and sends finished spans, on threads of its own."""
