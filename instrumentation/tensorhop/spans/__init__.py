"""What is recorded of a request, and what goes into that: trace context, sampling, source lines and errors."""
