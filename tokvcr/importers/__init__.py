"""Creates fixtures from the count and generation calls in other recorders' cassettes."""
