"""From original checkpoints to ours, and on to the Hub."""
