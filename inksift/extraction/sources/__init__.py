"""The sources of candidates: embedded XML, the text layer, earlier corrections and the model."""
