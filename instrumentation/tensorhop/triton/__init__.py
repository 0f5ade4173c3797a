"""What a stub can learn of Triton: its server, its other models, pb_utils' own classes, and a tensor."""
