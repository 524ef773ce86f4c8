"""Reading and writing CSV, JSON Lines and XLSX: label files, job outputs, and the SQLite store behind an output."""
