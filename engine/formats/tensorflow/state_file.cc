#include "engine/formats/tensorflow/state_file.h"

#include <fmt/format.h>

#include <charconv>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

constexpr std::string_view kLatestField = "model_checkpoint_path";
constexpr std::string_view kAllField = "all_model_checkpoint_paths";

// The quoted value of a line, with C's escapes undone.
std::string quoted_path(std::string_view line) {
  const size_t open = line.find_first_of("\"'");
  if (open == std::string_view::npos) return {};
  std::string_view rest = line.substr(open + 1);
  std::string path;
  while (!rest.empty() && rest[0] != line[open]) {
    const bool escaped = rest[0] == '\\' && rest.size() > 1;
    char byte = rest[escaped ? 1 : 0];
    rest.remove_prefix(escaped ? 1 : 0);
    size_t length = 1;
    if (escaped && (is_digit(byte) || byte == 'x')) {
      const std::string_view digits = byte == 'x' ? rest.substr(1, 2) : rest.substr(0, 3);
      unsigned code = 0;
      const char* end =
          std::from_chars(digits.begin(), digits.end(), code, byte == 'x' ? 16 : 8).ptr;
      length = std::max<size_t>(end - rest.begin(), 1);
      byte = static_cast<char>(code);
    } else if (const size_t at = std::string_view("nrt").find(byte); escaped && at < 3) {
      byte = "\n\r\t"[at];
    }
    path += byte;
    rest.remove_prefix(length);
  }
  return path;
}

std::string state_line(std::string_view field, std::string_view path) {
  std::string line = fmt::format("{}: \"", field);
  for (const char c : path) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    line += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<uint8_t>(c));
  }
  return line + "\"\n";
}

}  // namespace

bool is_state_file(const Probe& probe) {
  std::string head = probe.head.substr(0, 200);
  std::erase(head, '\0');  // As an editor that saves UTF-16 leaves it.
  const size_t first = std::min(head.size(), head.find_first_not_of(" \t\r\n\xef\xbb\xbf\xff\xfe"));
  const std::string_view start = std::string_view(head).substr(first);
  return start.starts_with(kLatestField) || start.starts_with(kAllField);
}

StateFile read_state_file(const Probe& probe) {
  const int64_t size_bytes = probe.file->size_bytes();
  if (size_bytes > kFreelyInflatedBytes)
    fail_past_limit(probe.path, kFreelyInflatedBytes, "bytes in a state file");
  StateFile state;
  for (const std::string& line :
       split(decode_text(probe.file->read_string(0, size_bytes), probe.path.string()), '\n')) {
    const std::string_view field =
        std::string_view(line).substr(std::min(line.size(), line.find_first_not_of(" \t")));
    if (field.starts_with(kLatestField)) state.latest = quoted_path(field);
    if (field.starts_with(kAllField)) state.all.push_back(quoted_path(field));
  }
  if (state.latest.empty()) fail_damaged(probe.path, "it names no checkpoint");
  return state;
}

std::string state_file_text(const StateFile& state) {
  std::string text = state_line(kLatestField, state.latest);
  for (const std::string& path : state.all) text += state_line(kAllField, path);
  return text;
}

}  // namespace regraft
