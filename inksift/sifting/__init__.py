"""A page to a sheet: the smallest picture of it that still reads. It needs no torch and no model."""
