#include "engine/formats/tensorflow/state_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

constexpr std::string_view kLatestField = "model_checkpoint_path";
constexpr std::string_view kAllField = "all_model_checkpoint_paths";
constexpr std::string_view kTimestampField = "all_model_checkpoint_timestamps: ";
constexpr std::string_view kPreservedField = "last_preserved_timestamp: ";

std::string state_line(std::string_view field, std::string_view path) {
  std::string line = fmt::format("{}: \"", field);
  for (const char c : path) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    line += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<uint8_t>(c));
  }
  return line + "\"\n";
}

}  // namespace

void StateFile::make_latest(const std::string& prefix) {
  // The newest time will do, and unlike the clock's it is the same in every run and on every rank.
  if (!timestamps.empty()) timestamps.resize(all.size() + 1, std::string(timestamps.back()));
  for (int64_t i = std::ssize(all); i-- > 0;) {
    if (Path(all[i]).filename() != prefix) continue;
    all.erase(all.begin() + i);
    if (!timestamps.empty()) timestamps.erase(timestamps.begin() + i);
  }
  latest = prefix;
  all.push_back(prefix);
}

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
    if (field.starts_with(kLatestField)) state.latest = unquoted(field).value_or("");
    if (field.starts_with(kAllField)) state.all.push_back(unquoted(field).value_or(""));
    if (field.starts_with(kTimestampField))
      state.timestamps.emplace_back(field.substr(kTimestampField.size()));
    if (field.starts_with(kPreservedField))
      state.last_preserved = field.substr(kPreservedField.size());
  }
  if (state.latest.empty()) fail_damaged(probe.path, "it names no checkpoint");
  return state;
}

std::string state_file_text(const StateFile& state) {
  std::string text = state_line(kLatestField, state.latest);
  for (const std::string& path : state.all) text += state_line(kAllField, path);
  for (const std::string& time : state.timestamps)
    text += fmt::format("{}{}\n", kTimestampField, time);
  if (!state.last_preserved.empty())
    text += fmt::format("{}{}\n", kPreservedField, state.last_preserved);
  return text;
}

}  // namespace regraft
