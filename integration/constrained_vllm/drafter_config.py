"""The speculative method `constrained`. Every process loads this, so it leaves the drafter unloaded."""

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig


class DrafterConfig(SpeculatorConfig):
    base_method = "ngram"  # Like that one it has no model, and gives tokens without their chances.
    speculator_class = "constrained_vllm.drafter.Drafter"
    prefer_dense_token_history = True
