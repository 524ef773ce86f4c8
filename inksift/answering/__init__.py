"""Which pages are read, and which reading wins."""
