"""The types that the folders share: what comes in, what the API answers, and how amounts are written."""
