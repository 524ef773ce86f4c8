"""CSV, JSON Lines and XLSX, in and out: labels, exports, and the store behind an export."""
