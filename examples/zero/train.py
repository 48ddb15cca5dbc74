"""train.py FOLDER [RANKS CONFIG]: saves after three steps of ZeRO, and takes three more."""

import json
import sys
from pathlib import Path

from ranks import on_ranks  # isort: skip

import deepspeed
import torch
from safetensors.torch import save_file
from tagger import Tagger, adamw, batches

folder = Path(sys.argv[1])
count, config = sys.argv[2:] or ["2", '{"zero_optimization": {"stage": 3}}']


def record(model: torch.nn.Module, name: str) -> None:
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    if torch.distributed.get_rank() == 0:
        save_file(weights, folder / name)


def train() -> None:
    torch.manual_seed(0)
    model = Tagger("body")
    settings = json.loads(config) | {"train_micro_batch_size_per_gpu": 8, "gradient_clipping": 0}
    settings["zero_optimization"] |= {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    engine, *_ = deepspeed.initialize(model=model, optimizer=adamw(model), config=settings)
    for step, tokens in enumerate(batches(), 1):
        engine.backward(engine(tokens))
        engine.step()
        if step == 3:
            engine.save_checkpoint(folder, client_state={"epoch": 1})
            record(model, "step-3.safetensors")
    record(model, "step-6.safetensors")


on_ranks(int(count), train)
