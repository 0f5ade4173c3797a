"""What limits a pipeline: one account of its instances, cores and GPU, and what follows from that."""
