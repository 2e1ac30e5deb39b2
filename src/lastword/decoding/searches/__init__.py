"""Work that needs the model to run beside the answer, in branches."""
