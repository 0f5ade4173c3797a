"""Runs in tritonserver and in stubs, and sees each CUDA copy by standing in for the driver's copy functions."""
