#pragma once

#include <array>
#include <set>
#include <unordered_set>

#include "engine/core/errors.h"
#include "rules/follow/follow.h"

namespace regraft {

// How an entry spells the weights' names: with a prefix such as "ema_model.", without one of
// theirs, or with other wrappers.
struct NameMatches {
  std::string prefix;
  std::string hidden;  // The prefix of the weights' names that the entry's lack.
  bool ignores_wrappers = false;
  std::map<int, std::string> names{};  // The entry's name for each origin that it has.
};

class WeightIndex {
 public:
  using Names = std::vector<std::pair<std::string, std::optional<Shape>>>;

  explicit WeightIndex(const std::vector<SourceTensor>& origins);
  // The spelling under which all names that have the longest one's prefix are weights of these
  // shapes.
  std::optional<NameMatches> match(const Names& names) const;
  // The origin that a name stands for, in that spelling.
  std::optional<int> find(const NameMatches& matches, const std::string& name) const;
  bool has_shape(const Shape& shape) const { return shapes_.contains(shape); }

 private:
  bool match_all(NameMatches& matches, const Names& names) const;

  const std::vector<SourceTensor>& origins_;
  std::set<Shape> shapes_;
  std::array<std::unordered_map<std::string, int>, 2> by_name_;  // As they are, and unwrapped.
};

// Spells the result's names as an entry spelt the old ones.
class EntrySpelling {
 public:
  EntrySpelling(const NameMatches& matches, const MigratedWeights& result);
  // Empty for a name outside the part of the model that the entry is of.
  std::optional<std::string> operator()(const std::string& name) const;

 private:
  std::vector<std::string> segments_of(const std::string& name) const;

  const NameMatches& matches_;
  std::set<std::string> hidden_;
  std::unordered_map<std::string, std::string> wrappers_;  // By the module that they wrap.
};

// All that following an entry looks at.
struct FollowContext {
  Compilation& compilation;
  OutputBuilder& builder;
  const LoadedCheckpoint& source;
  const MigratedWeights& result;
  const FollowOptions& options;
  Parameters parameters{result};
  WeightChanges changes{result, parameters};
  WeightIndex weights{result.origins};

  Tree& tree() const { return builder.tree(); }
  int index_of(const SourceTensor* origin) const {
    return static_cast<int>(origin - result.origins.data());
  }
  // The innermost item of `follow` that the entry lies in. Null if there is none.
  const FollowItem* item_for(const std::string& path) const;
  // Whether `follow` says that the entry is another network, or belongs to one.
  bool is_of_other_network(const std::string& path) const;
  void warn(Code code, std::string message, const Span& span, std::string help,
            std::optional<std::string> tensor = {}) const;
  // Runs the rules on other values for some origins. Their warnings have been given already.
  MigratedWeights transform(const std::unordered_map<int, ValueId>& nodes,
                            const std::string& path) const;
  // Rejects an entry that knows its parameters by position, unless both orders are known.
  void require_order(bool of_source, bool of_result) const;
};

[[noreturn]] void reject_state(std::string message, std::string help);

// Runs `body`, and says of whatever it rejects which entry that is about.
template <class Body>
auto while_following(const std::string& path, const FollowItem* item, Body body) {
  try {
    return body();
  } catch (RecipeError& error) {
    error.diagnostic.message = path + " cannot follow the weights: " + error.diagnostic.message;
    if (item) error.diagnostic.span = item->span;
    throw;
  }
}

// An entry that holds other values for the same weights, such as an EMA.
struct WeightCopy {
  struct Part {
    NameMatches matches;
    std::unordered_map<int, ValueId> nodes{};  // By origin.
    bool lists_ties_once = false;              // As `named_parameters` does.
  };
  ValueId node = 0;
  bool is_positional = false;  // A list with an item for each parameter.
  bool is_whole = false;       // It has most of the weights, so it is no chance likeness.
  std::vector<Part> parts{};   // ema-pytorch holds the weights twice, under two prefixes.
  std::vector<Weight> others{};
};

// Recognized by names and shapes, whatever the entry is called.
std::optional<WeightCopy> as_weight_copy(const FollowContext& context, ValueId node);
// Makes a copy that is a list one that has the weights' names.
void name_positional_copy(const FollowContext& context, WeightCopy& copy);
// Runs every rule on the copy, and returns its new node.
ValueId follow_copy(const FollowContext& context, const WeightCopy& copy, const std::string& path);

// How many tensors there are of each shape.
using ShapeCounts = std::map<Shape, int64_t>;
// Empty unless the entry is the state dict of another network, such as a discriminator: it is named
// as modules name their tensors, and most of its matrices and kernels have shapes that no weight
// has.
std::optional<ShapeCounts> as_other_network(const FollowContext& context, ValueId node);

struct Staleness {
  Code code;  // stale_entry or maybe_stale.
  std::string reason;
};
// Of a copy that is not followed. Empty if none of its weights changed.
std::optional<Staleness> copy_staleness(const FollowContext& context, const WeightCopy& copy);

// Looks for signs that a value of no known kind depends on the weights that changed.
class StaleEvidence {
 public:
  // Changes that are milder than `least` do not count.
  StaleEvidence(const FollowContext& context, WeightChanges::Kind least);
  // Completes "it holds ...", for the first such tensor at or under the node.
  std::optional<std::string> in(ValueId node) const;

 private:
  std::optional<std::string> of_tensor(const Shape& shape, DType dtype) const;

  const Checkpoint& checkpoint_;
  std::map<Shape, std::string_view> by_shape_;
  std::map<int64_t, std::string_view> by_count_;
  std::unordered_set<std::string_view> modules_;
  int64_t total_elements_ = 0;
};

}  // namespace regraft
