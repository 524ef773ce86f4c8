"""Where a field's candidates come from: embedded XML, the text layer and the model, from the cheapest up."""
