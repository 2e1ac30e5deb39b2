"""What a finished answer says of each of its values: how likely it was, and where a quote stands."""
