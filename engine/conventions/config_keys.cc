#include "engine/conventions/config_keys.h"

#include <re2/re2.h>

#include "engine/core/checked.h"

namespace regraft {

KeyMeaning key_meaning(const std::string& key) {
  static const std::pair<RE2, KeyMeaning> kMeanings[] = {
      // GGUF's keys have dots.
      {R"(\.(block|layer)_count$)", KeyMeaning::layer_count},
      {R"(\.expert_count$)", KeyMeaning::expert_count},
      {R"(\.expert_used_count$)", KeyMeaning::top_experts},
      {R"(\.leading_dense_block_count$)", KeyMeaning::layer_index},
      {R"(\.embedding_length$)", KeyMeaning::model_width},
      {R"(\..*feed_forward_length$)", KeyMeaning::other},
      {R"(^(general|quantize)\.|\.token_type$)", KeyMeaning::unrelated},
      {"_token_(ids?|index)$|^(begin_)?suppress_tokens$", KeyMeaning::token_id},
      {"^(out_(features|indices)|alignment_heads|first_k_dense_replace|num_kv_shared_layers)$|"
       "layer_(idx|ids|indices)$|"
       "(_indexes|feature_layers?|select_layer|sparse_step|_layer_(freq|period|offset|interval|"
       "step))$|"
       "^(mlp_only|cross_attention|moe|no_rope)_layers$",
       KeyMeaning::layer_index},
      {"experts_per_tok|top_?k$", KeyMeaning::top_experts},
      {"modules|^ignore$|^targets?$|^(rank|alpha|layers)_pattern$|^target_parameters$|^skip",
       KeyMeaning::module_names},
      {"(^|_)(ids?|index|indices|idx|seed|version|steps?|beams|top_k|per_tok|theta|window|mean|std|"
       "section|alpha|act|length|penalty|groups)(_|$)|^architectures$|^(kernel|patch|image|sample)_"
       "size$",
       KeyMeaning::unrelated},
      {"(^|_)experts$", KeyMeaning::expert_count},
      {"(^|_)(layers?|depths?|blocks|stages)$|^layers_per_block$", KeyMeaning::layer_count},
      {"heads?$", KeyMeaning::head_count},
      {"^(hidden_size|d_model|n_embd|dim|embed_dim)$", KeyMeaning::model_width},
  };
  for (const auto& [pattern, meaning] : kMeanings) {
    if (RE2::PartialMatch(key, pattern)) return meaning;
  }
  return KeyMeaning::other;
}

bool may_give_size_of(const std::string& key, const std::string& tensor, bool is_size_in_use) {
  struct Row {
    RE2 key;
    RE2 tensors;
    bool may_have_no_tensor;
  };
  static const Row kRows[] = {
      {"^type_vocab", "type", true},
      {"vocab", "emb|head|wte|tok|shared|output|decoder|predictions", false},
      {"^out_channels$", "out", false},
      {"position|^n_ctx$", "pos|wpe", true},
      {"intermediate|ffn|feed_forward|^n_inner$|^d_ff$",
       "mlp|ffn|fc|intermediate|dense|expert|feed|Dense", false},
      {"key_value_heads|kv_head", "[._][kv][._]|key|value", true},
      {"heads?$", "[._][qo][._]|query|out_proj", true},
  };
  for (const Row& row : kRows) {
    if (!RE2::PartialMatch(key, row.key)) continue;
    return RE2::PartialMatch(tensor, row.tensors) || !(is_size_in_use || row.may_have_no_tensor);
  }
  return true;
}

std::optional<int64_t> size_of_heads(const Json& config, int64_t heads) {
  const auto number = [&](const char* key) {
    const Json value = config.value(key, Json());
    return value.is_number_integer() && value > 0 && value < INT32_MAX ? value.get<int64_t>() : 0;
  };
  int64_t head_size = std::max(number("head_dim"), number("d_kv"));
  if (head_size == 0 && number("num_attention_heads") > 0)
    head_size = number("hidden_size") / number("num_attention_heads");
  return head_size > 0 ? checked_mul(head_size, heads) : std::nullopt;
}

std::optional<int64_t> model_width(const Json& config) {
  for (const auto& [key, value] : config.get_ref<const Json::object_t&>()) {
    if (value.is_number_integer() && key_meaning(key) == KeyMeaning::model_width)
      return value.get<int64_t>();
  }
  return std::nullopt;
}

bool may_be_list_by_index(const std::string& key) {
  static const RE2 others(
      "(^|_)(ids?|tokens|mean|std|section|architectures)$|^(kernel|patch|image|sample|window)_"
      "size$");
  return !RE2::PartialMatch(key, others);
}

bool picks_no_layer(const std::string& key, const Json& value) {
  static const RE2 period("step$|freq$|period$|interval$");
  static const RE2 count("^first_k|^num_");
  return value.empty() || value == false || (value == 1 && RE2::PartialMatch(key, period)) ||
         (value == 0 && (RE2::PartialMatch(key, period) || RE2::PartialMatch(key, count)));
}

int tower_affinity(const std::string& path, const std::string& list) {
  const auto part = [](const std::string& name, const RE2& pattern) {
    std::string found;
    RE2::PartialMatch(name, pattern, &found);
    return found;
  };
  static const RE2 modality("(vis|audio|speech|qformer)");
  static const RE2 side("(decoder)");
  return (part(path, modality) == part(list, modality) ? 2 : 0) +
         (part(path, side) == part(list, side) ? 1 : 0);
}

bool is_bookkeeping(const std::string& key) {
  static const RE2 keys(
      "^_|version$|dtype$|^(architectures|use_cache|initializer_range|regraft|problem_type)$");
  return RE2::PartialMatch(key, keys);
}

}  // namespace regraft
