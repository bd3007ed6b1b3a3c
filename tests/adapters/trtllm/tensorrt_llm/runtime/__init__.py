raise ImportError("the real package needs a GPU, so the loader must not run this")
