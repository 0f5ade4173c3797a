"""Carries records of any kind from C, which must never wait, to Python in the same process or in a stub.

A new kind is a `struct ring_kind` where it is written, and the same `Kind` where it is read.
"""
