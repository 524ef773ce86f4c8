"""Pictures of where an answer was read, and of what the methods make of a page."""
