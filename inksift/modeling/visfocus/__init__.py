"""VisFocus, whose vision encoder the question guides. `docs/visfocus.md` lists its differences from the paper."""
