#pragma once

// Regraft's C++ interface. It needs C++17 and nothing but the standard library. To fill a
// torch::nn::Module, include <regraft/torch.h>.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace regraft {

// Each has the meaning of the command's option of that name.
struct Settings {
  std::map<std::string, std::string> params;  // As after --set.
  std::map<std::string, std::string> inputs;
  std::optional<std::string> target;  // `load_into` has the model in its place.
  std::optional<std::string> weights;
  std::optional<uint64_t> seed;
  std::string device = "cpu";
  bool strict = false;
  bool force = false;
  bool dry_run = false;
};

struct MigrationReport {
  bool ok = false;
  std::string diff;
  std::string diagnostics;  // Errors and warnings, as the command prints them.
  std::string json;         // All of it, as report.schema.json says.
};

class MigrationError : public std::runtime_error {
 public:
  explicit MigrationError(MigrationReport failed)
      : std::runtime_error(failed.diagnostics), report(std::move(failed)) {}

  MigrationReport report;
};

// A tensor of a live model. Those with the same address and layout are tied.
struct ModelTensor {
  std::string name;
  std::string dtype;  // As PyTorch names it: "float32".
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
  void* data = nullptr;
  bool is_buffer = false;
  // For memory that the host cannot address: copies a box to or from dense memory of the host.
  // Called from many threads.
  std::function<void(const std::vector<int64_t>& start, const std::vector<int64_t>& size,
                     void* host, bool to_host)>
      transfer;
};

// `recipe` is a file, a folder of recipes or the name of a library set.

// Reads no tensor data. An empty `source` stands for the recipe's `source.like`. What is wrong is
// in the report, which is then not ok.
MigrationReport plan(const std::string& recipe, const std::string& source = {},
                     const Settings& settings = {});

// Throws MigrationError, and then the output is as it was.
MigrationReport migrate(const std::string& recipe, const std::string& source,
                        const std::string& output, const Settings& settings = {});

// Fills the tensors in place, with them as the target. Throws MigrationError, and then they are
// untouched unless its message says otherwise.
MigrationReport load_into(const std::vector<ModelTensor>& model, const std::string& recipe,
                          const std::string& source, const Settings& settings = {});

}  // namespace regraft

#pragma GCC visibility pop
