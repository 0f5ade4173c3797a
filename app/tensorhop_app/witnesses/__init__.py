"""Keeps the state of each witness, and joins what they send, in any order, into trees."""
