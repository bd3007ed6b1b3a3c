"""Model classes with no layers, which SGLang registers in place of its own."""
