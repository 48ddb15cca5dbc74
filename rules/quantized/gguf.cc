// A tensor of one of GGUF's block types holds its own scales.

#include <fmt/format.h>

#include "rules/quantized/scheme.h"

namespace regraft {
namespace {

Form read_blocks(Graph& /*graph*/, const StoredWeight& weight) {
  const Expr codes = weight.codes();
  if (!can_decode(codes->dtype))
    refuse_quantized(fmt::format("{} can be moved, but not decoded", dtype_name(codes->dtype)));
  return {.shape = codes->shape, .codes = each_element(codes)};
}

Parts write_blocks(Graph& /*graph*/, const Form& form, const StoredWeight& /*like*/) {
  return {{"*", form.codes.value}};
}

}  // namespace

std::vector<Scheme> gguf_schemes() {
  const auto has_blocks = [](Expr codes, const Json&) { return is_block_type(codes->dtype); };
  return {{"GGUF", "*", {}, {}, {}, has_blocks, read_blocks, write_blocks}};
}

}  // namespace regraft
