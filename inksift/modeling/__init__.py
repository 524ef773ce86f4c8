"""The models, and the compression that runs inside them."""
