"""SGLang registers the model classes of every module in here, in place of its own."""
