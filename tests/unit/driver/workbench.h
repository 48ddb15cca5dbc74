#pragma once

#include "engine/report/render.h"
#include "frontends/driver/migration.h"
#include "tests/unit/driver/contents.h"
#include "tests/unit/driver/memory_storage.h"
#include "tests/unit/driver/numbered_source.h"

namespace regraft::testing {

// The line of a description for a tensor, or for several with braces.
inline std::string tensor_line(const std::string& name, const Shape& shape,
                               const std::string& dtype = "float32") {
  return fmt::format("  '{}': {{dtype: {}, shape: {}}}\n", name, dtype, shape);
}

// The body of a description of float32 weights.
inline std::string weights_of(const std::vector<std::pair<std::string, Shape>>& shapes) {
  std::string text = "tensors:\n";
  for (const auto& [name, shape] : shapes) text += tensor_line(name, shape);
  return text;
}

// "stale-entry, shape": the codes of a report's errors, each once.
inline std::string errors_of(const Report& report) {
  std::set<std::string> codes;
  for (const Diagnostic& each : report.diagnostics) {
    if (each.severity == Severity::error) codes.insert(code_name(each.code));
  }
  return fmt::to_string(fmt::join(codes, ", "));
}

inline void require_ok(const Report& report) {
  REQUIRE_MESSAGE(report.ok(), render_diagnostics(report.diagnostics));
}

// A storage of its own, and short ways to migrate in it. Names are its keys.
class Workbench {
 public:
  explicit Workbench(const std::string& bucket = "bucket")
      : storage(std::make_shared<MemoryStorage>(bucket)) {}

  Location at(const std::string& name) const { return {storage, name}; }

  // A recipe or a description, under `version: 1`.
  void write(const std::string& name, const std::string& body) const {
    storage->put(name, "version: 1\n" + body + "\n");
  }

  // Writes a checkpoint as described, and reads it back. Its numbers go on from the last one's, so
  // that no two elements are alike. Its stamp has one recipe, save.yaml.
  Contents save(const std::string& name, const std::string& description,
                const std::string& format = "torch") {
    Request saving = request("save.yaml", name, name);
    saving.recipe_text = "{version: 1, params: {saves: true}, rules: []}";
    saving.sources = {std::make_shared<NumberedSource>("version: 1\n" + description, next_number_)};
    saving.output = FileOutput{at(name), format};
    return migrate(saving);
  }

  // The same with no stamp, as training saves it. Reversing no rules adds none.
  Contents save_unstamped(const std::string& name, const std::string& description) {
    write("unstamped.like.yaml", description);
    write("unstamped.yaml", "source: {like: unstamped.like.yaml}\nrules: []");
    Request saving = reversal("unstamped.yaml", name, name);
    saving.sources = {std::make_shared<NumberedSource>("version: 1\n" + description, next_number_)};
    return migrate(saving);
  }

  Request request(const std::string& recipe, const std::string& source,
                  const std::string& output) const {
    Request result;
    result.recipe = at(recipe);
    result.sources = {at(source)};
    result.output = FileOutput{at(output), {}};
    result.execution.device = "cpu";
    result.execution.threads = 2;
    result.execution.cap_covers_process = false;  // Under a sanitizer, that is large.
    return result;
  }

  Request reversal(const std::string& recipe, const std::string& source,
                   const std::string& output) const {
    Request result = request(recipe, source, output);
    result.reverse = true;
    return result;
  }

  static Report run(const Request& request) {
    Migration migration(request);
    migration.apply();
    return migration.report();
  }

  // Has to succeed. Reads the output back.
  static Contents migrate(const Request& request) {
    require_ok(run(request));
    return Contents(std::get<FileOutput>(request.output).path.value());
  }
  Contents migrate(const std::string& recipe, const std::string& source,
                   const std::string& output) const {
    return migrate(request(recipe, source, output));
  }

  // Has to fail and add no file. Returns the codes of the errors.
  std::string refusal(const Request& request) const {
    const Names before = storage->keys_under("");
    const Report report = run(request);
    CHECK_FALSE(report.written);
    CHECK(storage->keys_under("") == before);
    return errors_of(report);
  }

  std::shared_ptr<MemoryStorage> storage;

 private:
  int64_t next_number_ = 1;
};

}  // namespace regraft::testing

template <>
struct doctest::StringMaker<regraft::testing::Names> {
  static String convert(const regraft::testing::Names& names) {
    return fmt::format("{}", names).c_str();
  }
};
