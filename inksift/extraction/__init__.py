"""A schema to typed fields, and which of them a person should look at."""
