"""Long runs that save their rows as they go, and so can be resumed."""
