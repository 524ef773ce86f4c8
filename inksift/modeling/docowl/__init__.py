"""mPLUG-DocOwl 1.5 as a host."""
