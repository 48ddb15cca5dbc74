"""Writes engine/conventions/transformers_names.json from the installed transformers.

The table has:
  types   Every model type, and whether it, or a class of it, has two sets of names.
  steps   What transformers does to names and tensors, by class or model type. A string is an alias.
  models  For each class: the models nested in it, and what loading asks of its own names.
          It adds or removes `prefix` by the first words of those (`tops`, and `body` after the
          prefix), and leaves alone those in `kept`. `configs` has the types that it nests.
  autos   The class that a nested config of each type is built as.
  ties    For each class, the names that `tie_word_embeddings` ties, and the name that each shares.
"""

import copy
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from transformers import conversion_mapping, core_model_loading
from transformers.models.auto import configuration_auto, modeling_auto

TABLE = Path(__file__).resolve().parents[1] / "engine/conventions/transformers_names.json"
MAPPING = conversion_mapping._build_checkpoint_conversion_mapping()
AUTOS = {
    "backbone": modeling_auto.MODEL_FOR_BACKBONE_MAPPING_NAMES,
    "base": modeling_auto.MODEL_MAPPING_NAMES,
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "image-text": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
BERT, VIT = {"model_type": "bert"}, {"model_type": "vit"}
DECODER = BERT | {"is_decoder": True, "add_cross_attention": True}
MLPS = ["dense", "sparse"]
QWEN4: dict[str, Any] = {
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 8,
}
QWEN4 |= {"indexer_compress_ratio": 2}
HEAD: dict[str, Any] = {"upsample_out_channels": [8] * 4, "upsample_kernel_sizes": [4] * 4}
HEAD |= {"conv_out_channels": [8] * 3, "conv_kernel_sizes": [1] * 3}
HEAD |= {"scale_conv_out_channels": [8] * 3, "scale_conv_kernel_sizes": [1] * 3}
HEAD |= {"scale_final_hidden_sizes": [8] * 2}
# What the configs need whose defaults build no model.
SEEDS: dict[str, dict[str, Any]] = {
    "encoder-decoder": {"encoder": BERT, "decoder": DECODER},
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": DECODER},
    "vision-encoder-decoder": {"encoder": VIT, "decoder": DECODER},
    "vision-text-dual-encoder": {"vision_config": VIT, "text_config": BERT},
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model"}},
    "beit": {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "add_fpn": True},
    "deepseek_ocr2": {"text_config": {"num_hidden_layers": 2, "mlp_layer_types": MLPS}},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<image>": 1, "<|extra_200|>": 2}},
    "esm": {"vocab_size": 33, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "granite4_vision": {"text_config": {"model_type": "granite4_vision_text"}},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 4},
    "hunyuan_vl": {"text_config": {"head_dim": 128}},
    "idefics3": {"text_config": {"model_type": "llama"}},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "perception_lm": {
        "vision_config": {"architecture": "vit_tiny_patch16_224", "model_args": {"embed_dim": 48}}
    },
    "qwen3_omni_moe": {"talker_config": {"text_config": {"shared_expert_intermediate_size": 8}}},
    "qwen4_exp": {"text_config": QWEN4},
    "qwen4_exp_text": QWEN4,
    "sapiens2": {"num_hidden_layers": 4, "head_config": HEAD},
    "smolvlm": {"text_config": {"model_type": "llama"}},
}


def pattern_row(pattern: str, is_indexed: bool) -> list[str]:
    """The pattern for RE2, and then what it must not find around each of its empty groups.

    RE2 cannot look around. So the name gets a newline at that group, and is searched again.
    """
    vetoes: list[str] = []

    def veto(found: re.Match[str]) -> str:
        vetoes.append(rf"(?:{found[2]})\n" if found[1] else rf"\n(?:{found[2]})")
        return f"(?P<veto{len(vetoes)}>)"

    pattern = pattern.replace("*.", r"(?P<index>\d+)\." if is_indexed else r".*\.")
    pattern = re.sub(r"\(\?(<?)!((?:[^()]|\([^()]*\))*)\)", veto, pattern)
    return [re.sub(r"(?<!\\)\((?!\?)", "(?P<text>", pattern, count=1), *vetoes]


def operation_row(op: Any, loaded: list[str]) -> dict[str, Any]:
    """Sizes are places in the config, to try in order. Any other name is refused when it is met."""
    kind = type(op).__name__
    row: dict[str, Any] = {"op": kind}
    if kind in ("MergeModulelist", "SplitModulelist", "Concatenate", "Chunk", "Interleave"):
        row["dim"] = op.dim
    if kind in ("Interleave", "PermuteForRope"):
        row["inverse"] = op.inverse
    if kind == "Chunk" and op.num_shards_attribute:
        row["size"] = [f"{top}/{op.num_shards_attribute}" for top in ("/text_config", "")]
    if kind == "PermuteForRope":
        row["size"] = [f"{top}/num_attention_heads" for top in (f"/{op.subconfig_key}", "")]
        row["parts"] = [any(name in part for name in op.permute_layer_names) for part in loaded]
    if kind == "Transpose":
        row["dims"] = [op.dim0, op.dim1]
    if kind == "Transpose" and op.check_dims:
        # The library compares with the model's shape, in which this axis is the hidden one.
        row["unless"] = {"mlp.experts.gate_up_proj": 2, "mlp.experts.down_proj": 1}[loaded[0]]
        row["size"] = ["/text_config/hidden_size", "/hidden_size"]
    return row


def step_row(step: Any, is_legacy: bool) -> dict[str, Any]:
    def way(one: Any) -> dict[str, Any]:
        ops = [operation_row(op, step.target_patterns) for op in getattr(one, "operations", [])]
        sources = [pattern_row(pattern, bool(ops)) for pattern in one.source_patterns]
        return {"from": sources, "to": one.target_patterns} | ({"ops": ops} if ops else {})

    # A model that was never loaded saves no name of an older release.
    if is_legacy or isinstance(step, core_model_loading.PrefixChange):
        return {"load": way(step)}
    return {"load": way(step), "save": way(step.reverse_transform())}


def all_steps() -> dict[str, Any]:
    steps: dict[str, Any] = {}
    for key in sorted(MAPPING):
        rows = [step_row(step, key == "legacy") for step in MAPPING[key]]
        steps[key] = next((other for other in steps if steps[other] == rows), rows)
    return steps


def all_classes() -> Iterator[Any]:
    for name in sorted(dir(transformers)):
        if ".modeling_" not in "." + transformers._class_to_module.get(name, ""):
            continue
        kind = getattr(transformers, name)
        is_model = isinstance(kind, type) and transformers.PreTrainedModel in kind.__mro__
        if is_model and kind.config_class and "PreTrained" not in name.replace("Pret", "PreT"):
            yield kind


def all_ties() -> dict[str, dict[str, str]]:
    """Without the patterns, which tie layers to each other and not a head to an embedding."""
    ties: dict[str, dict[str, str]] = {}
    for kind in all_classes():
        pairs = kind._tied_weights_keys
        for pair in pairs.items() if isinstance(pairs, dict) else []:
            if all(re.fullmatch(r"[\w.]+\.(weight|bias)", name) for name in pair):
                ties.setdefault(kind.__name__, {})[pair[0]] = pair[1]
    return ties


def model_classes() -> Iterator[Any]:
    """Those that have steps or nested models, and all others of their types."""
    kinds = list(all_classes())
    named = {kind.config_class for kind in kinds if kind.__name__ in MAPPING}
    for kind in kinds:
        config = kind.config_class
        if config in named or config.model_type in MAPPING or config.sub_configs:
            yield kind


def shallow(table: dict[str, Any]) -> dict[str, Any]:
    """The config with four layers at most, which builds sooner and has the same kinds of name."""
    table = {key: shallow(item) if isinstance(item, dict) else item for key, item in table.items()}
    for key in "num_hidden_layers", "num_layers", "depth", "encoder_layers", "decoder_layers":
        depth = table.get(key)
        if isinstance(depth, int) and depth > 4:
            lists = {k: v[:4] for k, v in table.items() if isinstance(v, list) and len(v) == depth}
            table |= lists | {key: 4}
            for picks in {"out_features", "out_indices", "per_layer_config"} & set(table):
                table[picks] = None
    return table


def default_config(kind: Any) -> dict[str, Any]:
    return kind.config_class(**copy.deepcopy(SEEDS.get(kind.config_class.model_type, {}))).to_dict()


def build(kind: Any, table: dict[str, Any]) -> Any:
    # Some models ask for SciPy, which only their loss needs.
    with mock.patch(f"{kind.__module__}.requires_backends", create=True):
        return kind(kind.config_class.from_dict(copy.deepcopy(table)))


def on_meta(kind: Any, **changes: Any) -> Any:
    """None if the defaults build no model."""
    for cut in shallow, dict:
        try:
            table = cut(default_config(kind)) | changes
            with torch.device("meta"):
                return build(kind, table)
        except Exception:
            continue
    return None


def nested_configs(config: Any, place: str = "") -> Iterator[tuple[str, Any, bool]]:
    """With the place of each, and whether it may be of any type."""
    for key, kind in config.sub_configs.items():
        if isinstance(inner := getattr(config, key, None), transformers.PreTrainedConfig):
            is_open = kind in (transformers.AutoConfig, transformers.PreTrainedConfig)
            yield f"{place}/{key}", inner, is_open or type(inner) is not kind
            yield from nested_configs(inner, f"{place}/{key}")


def nested_models(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in module.named_children():
        if isinstance(child, transformers.PreTrainedModel):
            yield prefix + name, child
        else:
            yield from nested_models(child, f"{prefix}{name}.")


def nested_row(parent: Any, path: str, model: Any) -> dict[str, str]:
    name, config = type(model).__name__, model.config
    places = [("", parent.config, False), *nested_configs(parent.config)]
    same = [each for each in places if each[1] is config]
    alike = [each for each in places if type(each[1]) is type(config)]
    place, _, is_open = (same or alike or places)[0]
    row = {"path": path, "class": name, "type": config.model_type, "config": place}
    autos = [auto for auto, names in AUTOS.items() if names.get(config.model_type) == name]
    return row | ({"auto": autos[0]} if is_open and autos else {})


def model_row(model: Any) -> dict[str, Any]:
    names, prefix = model.state_dict(), model.base_model_prefix
    steps = conversion_mapping.get_model_conversion_mapping(model)
    renames = [step for step in steps if isinstance(step, core_model_loading.WeightRenaming)]
    others = [step for step in steps if step not in renames]
    samples = {re.sub(r"\b\d+\b", r"\\d+", re.escape(name)): name for name in names}
    # Loading leaves a name of the model alone if the steps would make it none.
    kept = [
        pattern
        for pattern, name in samples.items()
        if core_model_loading.rename_source_key(name, renames, others, prefix, names)[0]
        not in names
    ]
    body = [name.split(".")[1] for name in names if name.startswith(prefix + ".")]
    return {
        "type": model.config.model_type,
        "prefix": prefix,
        "tops": sorted({name.split(".")[0] for name in names}),
        "body": sorted(set(body)),
        "kept": kept,
        "configs": {place: each.model_type for place, each, _ in nested_configs(model.config)},
        "nested": [nested_row(model, path, inner) for path, inner in nested_models(model)],
    }


def rows_of(kind: Any) -> dict[str, Any]:
    """The row of the class, and of each that is nested in it."""
    rows: dict[str, Any] = {}
    models = [on_meta(kind)]
    if "backbone_config" in kind.config_class.sub_configs:
        # The default may be none, or timm's, which does not show where another would lie.
        models.append(on_meta(kind, backbone_config={"model_type": "resnet"}, backbone=None))
    for model in filter(None, models):
        for inner in model.modules():
            if isinstance(inner, transformers.PreTrainedModel):
                row = model_row(inner)
                known = rows.setdefault(type(inner).__name__, row)
                paths = [each["path"] for each in known["nested"]]
                known["nested"] += [each for each in row["nested"] if each["path"] not in paths]
    return rows


def make_table() -> dict[str, Any]:
    kinds = list(model_classes())
    rows: dict[str, Any] = {}
    for kind in kinds:
        own = rows_of(kind)
        rows = own | rows | {name: own[name] for name in own if name == kind.__name__}

    def has_steps(name: str, may_vary: bool) -> bool:
        row = rows[name]
        inner = (each for each in row["nested"] if each["class"] != name)
        return (
            name in MAPPING
            or row["type"] in MAPPING
            or any((may_vary and "auto" in x) or has_steps(x["class"], may_vary) for x in inner)
        )

    differing = {row["type"] for name, row in rows.items() if has_steps(name, False)}
    differing |= {kind.config_class.model_type for kind in kinds if kind.__name__ in MAPPING}
    types = {*configuration_auto.CONFIG_MAPPING_NAMES, *(row["type"] for row in rows.values())}
    models = {
        name: row
        | {"nested": [x for x in row["nested"] if "auto" in x or has_steps(x["class"], True)]}
        for name, row in sorted(rows.items())
        if has_steps(name, True) or differing & {row["type"], *row["configs"].values()}
    }
    return {
        "version": {"transformers": ".".join(transformers.__version__.split(".")[:2])},
        "types": {name: name in differing or name in MAPPING for name in sorted(types) if name},
        "steps": all_steps(),
        "models": models,
        "autos": {
            auto: {key: name for key, name in sorted(names.items()) if name in models}
            for auto, names in AUTOS.items()
        },
        "ties": all_ties(),
    }


def table_text(table: dict[str, Any]) -> str:
    """A line for each row, so that a new release gives a diff that can be read."""

    def section(rows: dict[str, Any]) -> str:
        return ",\n".join(f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in rows.items())

    return "{" + ",\n".join(f'"{k}":{{\n{section(v)}\n}}' for k, v in table.items()) + "}\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    TABLE.write_text(table_text(make_table()))
