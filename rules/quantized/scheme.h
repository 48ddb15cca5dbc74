#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/conventions/quantization.h"
#include "rules/quantized/form.h"

namespace regraft {

// A weight's tensors, by role. In a role, * stands for the plain weight's name, as in "*_scale". A
// role without one is a name beside `weight` in the same module.
using Parts = std::map<std::string, Expr, std::less<>>;

struct StoredWeight;

// A row of the table of schemes.
struct Scheme {
  std::string_view name;
  std::string_view codes;
  std::vector<std::string_view> scales;  // A weight has one of these.
  std::vector<std::string_view> others;
  std::vector<std::string_view> methods;  // The values of quant_method that it goes with.
  // Whether these are its tensors, if other schemes have the same names.
  bool (*recognizes)(Expr codes, const Json& settings) = nullptr;
  // Both refuse what does not fit. `write` gives the tensors of a weight that is stored as `like`.
  Form (*read)(Graph&, const StoredWeight&) = nullptr;
  Parts (*write)(Graph&, const Form&, const StoredWeight& like) = nullptr;
};

struct StoredWeight {
  const Scheme* scheme = nullptr;
  std::string name;  // Of the plain weight.
  Parts parts;
  LayerSettings settings;
  std::optional<Form> form{};
  std::string problem{};  // Why it has no form.
  Expr plain{};           // Stands for its values in the checks. It is never computed.
  bool is_new = false;    // Its scheme is from `quantize`, and is in no config yet.

  Expr codes() const { return part(scheme->codes); }
  std::string_view scale_role() const;  // Empty for a block type.
  // Null if it is absent.
  Expr find(std::string_view role) const;
  Expr part(std::string_view role) const;
  // Sets `form`, or `problem`.
  void read(Graph& graph);
};

std::vector<Scheme> scaled_schemes();
std::vector<Scheme> gptq_schemes();
std::vector<Scheme> awq_schemes();
std::vector<Scheme> bitsandbytes_schemes();
std::vector<Scheme> compressed_tensors_schemes();
std::vector<Scheme> fp4_schemes();
std::vector<Scheme> mlx_schemes();
std::vector<Scheme> gguf_schemes();
const std::vector<Scheme>& all_schemes();

// "mlp.up" for "mlp.up.weight". Any other name stands for itself.
std::string layer_name(std::string_view weight);
// Empty if the role needs a module's `weight`, and this is none.
std::optional<std::string> name_of_part(std::string_view weight, std::string_view role);

inline constexpr const char* kThroughPlainHelp =
    "put `dequantize: true` before the rules, and `quantize: source` after them";

// For the schemes.

[[noreturn]] void refuse_quantized(std::string message, std::string help = {});
void check_whole_groups(int64_t size, int64_t group_size);
// A whole number of the settings, within the bounds.
int64_t whole_setting(const Json& settings, const char* key, int64_t least, int64_t most);
// -1 and null stand for the whole axis.
int64_t group_setting(const Json& settings);
// The tensor of this role, which must have this shape. A dtype of `float` allows any floating one.
Expr checked_part(const StoredWeight& weight, std::string_view role, DType dtype,
                  const Shape& shape);
// The codes, which must be matrices of this dtype.
Expr checked_codes(const StoredWeight& weight, DType dtype);
// The first `count` fields along the last axis but one.
Expr unpack_rows(Graph& graph, Expr packed, op::Repack::Fields fields, int64_t count);
Expr pack_rows(Graph& graph, Expr codes, op::Repack::Fields fields);
// A scale that is stored as uint8 is an exponent of 2.
Expr read_scale(Graph& graph, Expr stored);
// A field in the manner of the tensor of this role in `like`: as bytes, or with fewer axes.
Expr write_like(Graph& graph, const Field& field, const StoredWeight& like, std::string_view role);
Expr e2m1_table(Graph& graph);

// compressed-tensors' settings for weights, if it is that method. Refuses a rotated model.
Json compressed_weights(const Json& settings);
// Refuses a partial group, which that library does not load.
void check_compressed_groups(const Form& form, const Json& settings);
// The blocks that those give a matrix.
Shape compressed_blocks(const Json& weights);

}  // namespace regraft
