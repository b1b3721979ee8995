"""Reading slop lists, scoring text against them, and building new ones."""
