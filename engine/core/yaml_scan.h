#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/core/diagnostic.h"

namespace regraft {

// A YAML file, with the means to point at a byte of it.
class YamlFile {
 public:
  YamlFile(std::shared_ptr<const TextFile> file, Code code);

  std::string_view text() const { return file_->text; }
  // Recipes hold patterns, so what is merely odd elsewhere is a mistake there.
  bool is_recipe() const { return code_ == Code::invalid_recipe; }
  // Cut off at the end of the line.
  Span span(size_t offset, size_t length) const;
  [[noreturn]] void fail(Span span, std::string message, std::string help = {}) const;

 private:
  std::shared_ptr<const TextFile> file_;
  Code code_;
  std::vector<size_t> line_starts_;
};

// Just past the quote that closes the one at `start`, or npos.
size_t end_of_quoted(std::string_view text, size_t start);

// Throws for the mistakes that yaml-cpp passes over, or reports far from their cause. Returns the
// text for yaml-cpp to read, in which every token has its old offset.
std::string scan_yaml(const YamlFile& file);

}  // namespace regraft
