"""SmolVLM and other Idefics3 models as a host."""
