"""
Sifting, which turns a page into a sheet: the smallest image of it that is still legible, without its blank space.

It needs no torch and no model.
"""
