"""Long runs over many files, which save each result as it arrives so that they can be resumed."""
