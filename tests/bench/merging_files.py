"""Makes the models of merging.py and judges its outputs, in a process of its own."""

import sys
from pathlib import Path

import torch
import transformers
from files import load
from model import INNER_WIDTH, KEY_WIDTH, SIZES, WIDTH, shapes
from safetensors.torch import save_file


def change(shape: tuple[int, ...]) -> torch.Tensor:
    """Half of a matrix's squared change is in 256 slowly fading directions, and half is noise."""
    noise = torch.randn(shape)
    if len(shape) == 2:
        sizes = torch.arange(1, 257) ** -0.5
        noise.addmm_(torch.randn(shape[0], 256) * sizes / sizes.norm(), torch.randn(256, shape[1]))
    return noise.mul_(0.002)


def make(size: str, folder: Path) -> None:
    """A Llama. Unless the folder is called base, it is a fine-tune of the one that is."""
    torch.manual_seed(0)
    tensors = {name: 0.02 * torch.randn(shape) for name, shape in shapes(size, False).items()}
    torch.manual_seed(sum(folder.name.encode()))
    for tensor in tensors.values() if folder.name != "base" else []:
        tensor += change(tensor.shape)
    layers, vocabulary = SIZES[size]
    config = {
        "architectures": ["LlamaForCausalLM"],
        "dtype": "float32",
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_attention_heads": WIDTH // 64,
        "num_key_value_heads": KEY_WIDTH // 64,
        "num_hidden_layers": layers,
        "vocab_size": vocabulary,
    }
    draft = folder.with_name("draft-folder")
    transformers.LlamaConfig.from_dict(config).save_pretrained(draft)
    save_file(tensors, draft / "model.safetensors", {"format": "pt"})
    draft.rename(folder)


def compare_merges(ours: Path, theirs: Path) -> str:
    """Under TIES the tools may keep different ones of several equal magnitudes."""
    actual, expected = load(ours), load(theirs)
    if sorted(actual) != sorted(expected):
        sys.exit(f"{ours} and {theirs} hold different names")
    apart = sum(int((~((actual[name] - x).abs() <= 1e-5)).sum()) for name, x in expected.items())
    if apart > 1e-6 * sum(x.numel() for x in expected.values()):
        sys.exit(f"{apart} values differ between {ours} and {theirs}")
    return f"{apart} values differ by over 1e-5"


def compare_adapters(ours: Path, theirs: Path, tuned: Path, base: Path) -> str:
    """mergekit takes a whole SVD, so its error is the least."""
    adapters, after, before = (load(ours), load(theirs)), load(tuned), load(base)

    def error(adapter: dict[str, torch.Tensor], name: str) -> float:
        a, b = (adapter[f"base_model.model.{name[:-7]}.lora_{part}.weight"] for part in "AB")
        return float((after[name] - before[name] - b @ a).double().square().sum().sqrt())

    layers = [name for name in after if "_proj" in name]
    excess = max(error(adapters[0], name) / error(adapters[1], name) - 1 for name in layers)
    if not excess <= 0.01:
        sys.exit(f"a layer's error is {excess:.2%} above the least")
    return f"No layer's error is over {excess:.4%} above mergekit's"


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(sys.argv[2], Path(sys.argv[3]))
    elif sys.argv[1] == "extract-lora":
        print(compare_adapters(*map(Path, sys.argv[2:6])))
    else:
        print(compare_merges(*map(Path, sys.argv[2:4])))
