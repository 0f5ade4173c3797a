"""What stubs, the collector and the commands share."""
