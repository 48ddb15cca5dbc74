"""Two real implementations of one architecture, and a judge of recipes between them."""

import contextlib
import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import regraft
import torch
import transformers
from torch import Tensor, nn

VOCAB = 101


@dataclass
class Pair:
    name: str
    family: str  # convolutional, recurrent, attention or experts
    old: Callable[[], nn.Module]
    new: Callable[[], nn.Module]
    run: tuple[Callable[[Any], Tensor], Callable[[Any], Tensor]]  # On a fixed input.
    rules: str  # The YAML list under `rules:`.
    heads: int = 0  # Features per head, or 0 without attention.


def floats(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def tokens(length: int = 11) -> Tensor:
    return torch.randint(3, VOCAB, (2, length), generator=torch.Generator().manual_seed(2))


def images(size: int = 32) -> Tensor:
    return floats(2, 3, size, size)


def hf(name: str, **config: Any) -> nn.Module:
    """The transformers class of this name, with eager attention."""
    model = getattr(transformers, name)
    return model(model.config_class(attn_implementation="eager", **config))


def hf_decoder(name: str, **config: Any) -> Any:
    """A Llama-like model of transformers: 48 wide, with 6 heads of 8 in 2 groups."""
    sizes = {
        "vocab_size": VOCAB,
        "hidden_size": 48,
        "intermediate_size": 80,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "use_cache": False,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return hf(name, **sizes | config)


def lit_decoder(**config: Any) -> nn.Module:
    """LitGPT's model at the sizes of `hf_decoder`."""
    import litgpt

    sizes = {
        "padded_vocab_size": VOCAB,
        "n_embd": 48,
        "intermediate_size": 80,
        "n_layer": 2,
        "n_head": 6,
        "n_query_groups": 2,
        "block_size": 32,
        "norm_class_name": "RMSNorm",
        "rotary_percentage": 1.0,
        "parallel_residual": False,
        "bias": False,
    }
    return litgpt.GPT(litgpt.Config(**sizes | config))


def logits(model: Any) -> Tensor:
    return model(tokens()).logits


def keras_stack(kind: str, inputs: int, units: int) -> nn.Module:
    """Two recurrent layers of Keras. Its state dict has each weight under two names."""
    os.environ["KERAS_BACKEND"] = "torch"  # Read on the first import.
    import keras

    keras.utils.clear_session(free_memory=False)  # Restarts the counters in names.
    layer = getattr(keras.layers, kind)
    stack = nn.Sequential(layer(units, return_sequences=True), layer(units, return_sequences=True))
    stack(floats(2, 7, inputs))
    return stack


def start_model_parallel() -> None:
    """Meta's models need a process group. With one rank it carries nothing, so a fake will do."""
    from fairscale.nn.model_parallel import initialize
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if not initialize.model_parallel_is_initialized():
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
        with contextlib.redirect_stdout(io.StringIO()):
            initialize.initialize_model_parallel(1)


def _randomize(model: nn.Module, run: Callable[[Any], Tensor]) -> None:
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif re.search(r"bias|running_mean", name):
            tensor.normal_(0, 0.2)
        elif tensor.squeeze().ndim < 2:  # A gain.
            tensor.normal_(1, 0.2)
        else:
            inputs_first = re.search(r"kernel$|_DE$|experts\.w\d$|\.c_\w+\.weight$", name)
            fan_in = tensor.shape[-2 if inputs_first else -1]
            tensor.normal_(0, (tensor[0].numel() if tensor.ndim == 4 else fan_in) ** -0.5)

    # Bring each batch norm's statistics to the size of its input, so that deep networks keep it.
    def rescale(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        power = inputs[0].square().mean()
        norm.running_var *= power
        norm.running_mean *= power.sqrt()

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(rescale) for norm in norms]
    run(model)
    for hook in hooks:
        hook.remove()


def gap(pair: Pair, rules: list[dict], seed: int = 0) -> float:
    """The largest difference between the outputs, as a share of the old model's largest."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        old, new = pair.old().eval(), pair.new().eval()
        _randomize(old, pair.run[0])
        regraft.load_into(new, {"version": 1, "rules": rules}, old.state_dict())
        before, after = pair.run[0](old), pair.run[1](new)
    assert before.shape == after.shape, (before.shape, after.shape)
    difference = (before - after).abs().nan_to_num(nan=torch.inf)
    return float(difference.max() / before.abs().max())
