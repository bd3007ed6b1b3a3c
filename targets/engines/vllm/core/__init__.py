"""vLLM's real `EngineCore` on the simulated device. Only `options.py` loads without vLLM."""
