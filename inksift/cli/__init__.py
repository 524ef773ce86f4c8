"""The `inksift` command."""
