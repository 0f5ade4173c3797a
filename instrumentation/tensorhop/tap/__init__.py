"""The tap, a C library inside tritonserver that sees every request, and the collector's view of its memory."""
