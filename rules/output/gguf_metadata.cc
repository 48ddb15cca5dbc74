// What llama.cpp needs of a GGUF's metadata and tensors.

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/gguf.h"
#include "rules/output/config.h"

namespace regraft {
namespace {

std::optional<DType> commonest_in_matrices(const std::vector<Expr>& values) {
  return commonest_dtype(values, [](Expr value) { return value->shape.size() > 1; });
}

template <class Holder>
std::optional<int64_t> rows_of(const std::vector<Holder>& holders, std::string_view name) {
  const auto found = std::ranges::find(holders, name, &Holder::name);
  if (found == holders.end() || !found->value || found->value->shape.empty()) return std::nullopt;
  return found->value->shape[0];
}

template <class Holder>
std::optional<std::string> vocabulary_misfit(const std::vector<Holder>& tensors,
                                             const Json& metadata) {
  const std::optional<int64_t> rows = rows_of(tensors, "token_embd.weight");
  for (const char* key :
       {"tokenizer.ggml.tokens", "tokenizer.ggml.token_type", "tokenizer.ggml.scores"}) {
    if (rows && metadata.contains(key) && std::ssize(metadata[key]) != *rows)
      return fmt::format("{} has {} items, and token_embd.weight has {} rows", key,
                         metadata[key].size(), *rows);
  }
  return std::nullopt;
}

// Unless key_length gives it, the size of a head is the model's width over the number of heads.
template <class Holder>
std::optional<std::string> heads_misfit(const std::vector<Holder>& tensors, const Json& metadata) {
  const std::string prefix = text_of(metadata.value("general.architecture", Json(""))) + ".";
  const auto number = [&](const char* key) {
    const Json value = metadata.value(prefix + key, Json());
    return value.is_number_integer() && value > 0 && value < INT32_MAX ? value.get<int64_t>() : 0;
  };
  const int64_t heads = number("attention.head_count");
  const std::optional<int64_t> rows = rows_of(tensors, "blk.0.attn_q.weight");
  if (heads == 0 || !rows) return std::nullopt;
  const int64_t stated = number("attention.key_length");
  const int64_t size = stated > 0 ? stated : number("embedding_length") / heads;
  if (heads * size == *rows) return std::nullopt;
  return fmt::format(
      "blk.0.attn_q.weight has {} rows, for {} heads whose attention.key_length is {}", *rows,
      heads, size);
}

}  // namespace

std::optional<EntryRow> update_file_type(Json& metadata, const MigratedWeights& result) {
  const std::optional<DType> dtype = commonest_in_matrices(values_of(result.tensors));
  if (!dtype || (!metadata.empty() && dtype == commonest_in_matrices(values_of(result.origins))))
    return std::nullopt;
  if (const std::optional<int> type = gguf_file_type(*dtype)) {
    metadata[kGgufFileTypeKey] = *type;
    if (is_block_type(*dtype)) metadata[kGgufBlocksVersionKey] = 2;
  } else if (metadata.erase(kGgufFileTypeKey) == 0) {
    return std::nullopt;
  }
  return EntryRow{"config", kGgufFileTypeKey, EntryRow::Change::set,
                  std::string(dtype_name(*dtype))};
}

void check_for_llama_cpp(Diagnostics& diagnostics, const MigratedWeights& result,
                         const Json& old_metadata, const Json& metadata) {
  if (!metadata.contains("general.architecture") || has_errors(diagnostics)) return;
  const auto warn_if_new = [&](const std::optional<std::string>& before,
                               const std::optional<std::string>& now) {
    if (before || !now) return;
    diagnostics.push_back({.severity = Severity::warning,
                           .code = Code::stale_config,
                           .message = "the GGUF metadata may be stale: " + *now,
                           .help = "set it under `output.config`, or add `allow: [stale-config]`"});
  };
  warn_if_new(vocabulary_misfit(result.origins, old_metadata),
              vocabulary_misfit(result.tensors, metadata));
  warn_if_new(heads_misfit(result.origins, old_metadata), heads_misfit(result.tensors, metadata));
  for (const Tensor& tensor : result.tensors) {
    const Expr value = tensor.value;
    if (!value || value->shape.size() != 1 || !is_floating(value->dtype) ||
        size_bytes(value->dtype) != 2)
      continue;
    const SourceTensor* origin = result.origin_of(tensor);
    if (!old_metadata.empty() && origin && origin->value && origin->value->dtype == value->dtype)
      continue;
    diagnostics.push_back({Severity::warning, Code::quantized,
                           fmt::format("{} is {}, and llama.cpp needs norms and biases in float32",
                                       tensor.name, dtype_name(value->dtype)),
                           tensor.last_span(), tensor.name,
                           "add a last rule `{where: ndim == 1, cast: float32}`"});
  }
}

}  // namespace regraft
