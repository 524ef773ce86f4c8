"""The config of each model, and the compression settings that they share."""
