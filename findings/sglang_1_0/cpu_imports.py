"""What must be in place before SGLang's scheduler is imported with no GPU."""

import logging
import os
import sys
from unittest.mock import MagicMock

import setup_engine  # noqa: F401
import triton.runtime

os.environ.update(SGLANG_USE_CPU_ENGINE="1", SGLANG_USE_MESSAGE_QUEUE_BROADCASTER="0")
os.environ.update(SGLANG_EXTERNAL_MODEL_PACKAGE="no_models", TORCHDYNAMO_DISABLE="1")
logging.disable()
triton.runtime.driver = None
sys.modules["sglang.srt.managers.multimodal_processor"] = MagicMock()
sys.modules["sglang.srt.disaggregation.encoder.receiver"] = MagicMock()
