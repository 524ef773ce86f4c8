"""From files and questions to model inputs."""
