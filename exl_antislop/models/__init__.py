"""Finding, downloading and inspecting a model, and the options for loading it."""
