"""The CUPTI copy probe: a C library, and the Python that loads it and reads its records."""
