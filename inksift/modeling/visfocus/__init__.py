"""VisFocus: a vision encoder that the question guides."""
