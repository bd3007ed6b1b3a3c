class LifeCycleRegistry:
    def __init__(self, config):
        assert not config.layers
