"""
Sifting, which turns a page into a sheet: the smallest image of it that is still legible, without its blank space. With
a question, it makes an excerpt: a sheet of only the lines that the question needs.

It needs no torch and no language model.
"""
