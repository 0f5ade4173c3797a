"""Running totals of everything received, by time, in bounded memory."""
