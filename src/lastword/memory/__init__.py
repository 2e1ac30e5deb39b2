"""A model's memory: the back end that holds it, and the slots that cache prompts in it."""
