"""The tap, a C library inside tritonserver that sees every request, and its relay, a process that reports them."""
