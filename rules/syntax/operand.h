#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "engine/core/json.h"
#include "engine/plan/expr.h"

namespace regraft {

// The values that expressions have read out of a table such as the config, by path. Null if absent.
using ValuesRead = std::map<std::string, Json>;

// The value of an expression: plain data or, under `compute`, a tensor.
class Operand {
 public:
  explicit Operand(Json data)
      : root_(std::make_shared<Root>(std::move(data))), data_(&root_->data) {}
  static Operand of_tensor(Expr tensor);
  // Text that a group captured. Where a number is wanted, its digits count as one.
  static Operand of_capture(std::string_view text);

  Expr tensor() const { return tensor_; }
  bool is_capture() const { return is_capture_; }
  const Json& data() const { return *data_; }
  // A value inside this one, with no copy.
  Operand part(const Json& inner) const;

  // After this, values read from this table are recorded under `path`.
  void record_reads(ValuesRead& values_read, const std::string& path);
  // The value under a key of this table.
  std::optional<Operand> member(const std::string& key) const;
  // Finds the value under a key of a table, or an equal string in a list. Null if there is none.
  const Json* find_text(const std::string& text) const;

  std::optional<Json> as_number() const;
  Json number() const;
  int64_t integer() const;
  bool truth() const;

 private:
  // The value that parts point into. A rule may search one of its tables for every tensor, so each
  // table is indexed on its first search.
  struct Root {
    explicit Root(Json value) : data(std::move(value)) {}
    const Json data;
    std::map<const Json*, std::unordered_map<std::string_view, const Json*>> indexes;
  };

  std::shared_ptr<Root> root_;
  const Json* data_;
  Expr tensor_ = nullptr;
  bool is_capture_ = false;
  ValuesRead* values_read_ = nullptr;
  std::string path_;
};

// These are empty unless all of the text is one number.
std::optional<int64_t> parse_digits(std::string_view text, int base = 10);
std::optional<double> parse_float(std::string_view text);

// The text to insert into a name: a string without quotes, or anything else as JSON.
std::string text_of(const Json& data);
// JSON for a message, truncated if it is long.
std::string quote(const Json& data);
// Rejects a value that would exceed the size limit if it were repeated `times` times.
void check_size(const Json& data, int64_t times = 1);

}  // namespace regraft
