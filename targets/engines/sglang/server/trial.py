def try_deployments(*, thoroughly: bool) -> None:
    import gc
    from kvproof.reference.vocabulary import Config
    from kvproof.targets.engines.sglang.server.scheduler import SglangScheduler
    SglangScheduler(Config(4,16))
    gc.freeze()
