"""Real servers and waiting, shared by the tests."""
