"""From batches, in any order and any number of times, to finished requests."""
