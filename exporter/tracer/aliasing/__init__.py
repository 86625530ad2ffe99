"""Views and in-place operators, turned into functional ones."""
