"""The mPLUG-DocOwl 1.5 model, with token compression."""
