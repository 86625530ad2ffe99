"""The user's model as a file sees it: flat, named inputs and outputs with dynamic axes."""
