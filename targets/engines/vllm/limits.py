"""The limits that vLLM's scheduler is given for one config, as rules."""

from kvproof.reference.vocabulary import Config
from kvproof.targets.engines.releases import Options
from kvproof.targets.engines.vllm.engine_config import options_of, requests_max


def token_budget(drawn: Options, config: Config) -> int:
    """Return its `max_num_batched_tokens`."""
    return int(options_of(config, drawn)["token_budget"])


def running_max(drawn: Options, config: Config) -> int:
    """Return its `max_num_seqs`."""
    return requests_max(options_of(config, drawn))


def lookahead(drawn: Options, config: Config) -> int:
    """Return the tokens that two steps in flight may add to a request: a sample and drafts each."""
    return 2 * (1 + int(options_of(config, drawn)["drafts"]))
