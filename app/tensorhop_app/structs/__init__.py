"""The structs that the folders share: what comes in, what is asked, and what the API answers."""
