"""The mPLUG-DocOwl 1.5 model, with compression. `docs/tokencorr.md` lists its differences from the original."""
