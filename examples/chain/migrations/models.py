"""What `migrate new` describes: the model as its code is now."""

import torch
from model import CONFIG, Model


def new() -> Model:
    with torch.device("meta"):
        return Model(**CONFIG)
