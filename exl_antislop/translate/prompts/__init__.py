"""What the model is shown for each line. The built-in templates and examples are the text files here."""
