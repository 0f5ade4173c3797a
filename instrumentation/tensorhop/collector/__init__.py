"""Runs in a process of its own, one for each server. It reads what the witnesses wrote down, and sends batches."""
