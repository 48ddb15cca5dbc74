#include "engine/conventions/config_keys.h"

#include <re2/re2.h>

#include "engine/core/checked.h"

namespace regraft {

KeyMeaning key_meaning(const std::string& key) {
  static const std::pair<RE2, KeyMeaning> kMeanings[] = {
      {"modules|^ignore$|^targets?$|_pattern$|^target_parameters$|^skip", KeyMeaning::module_names},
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
      {"position|^n_ctx$", "pos|wpe", true},
      {"intermediate|ffn|^n_inner$|^d_ff$", "mlp|ffn|fc|intermediate|dense|expert|feed|Dense",
       false},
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

std::string tower_of(const std::string& name) {
  static const RE2 modality("(vis)(?:ion|ual)|(audio)");
  static const RE2 side("(encoder|decoder)");
  std::string first;
  std::string second;
  if (RE2::PartialMatch(name, modality, &first, &second)) return first + second;
  return RE2::PartialMatch(name, side, &first) ? first : "";
}

}  // namespace regraft
