"""A simulator that invents the models, the data, and what people do. See docs/contributing.md."""
