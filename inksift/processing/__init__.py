"""The processors, and the helpers that turn sheets and questions into model inputs."""
