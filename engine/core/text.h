#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// Runs of digits compare as numbers, so "2" comes before "10".
bool natural_less(std::string_view a, std::string_view b);

// The most similar candidate by edit distance, even if it is not close. Empty if there are none.
// Fast enough for a million candidates.
std::optional<std::string> nearest(std::string_view name, std::span<const std::string> candidates);
// "did you mean rename?" if a candidate is close, else "expected one of: a, b, c".
std::string spelling_help(std::string_view word, std::span<const std::string> candidates);

// Control characters, bidirectional overrides and invalid UTF-8 become visible escapes.
std::string printable(std::string_view text);
bool is_utf8(std::string_view text);
// A JSON string with its quotes, in ASCII. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
std::string lower_case(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
// "outer/name", or the name alone if `outer` is empty.
std::string path_in(const std::string& outer, const std::string& name);
// A pattern of a shell's braces that expands to just this name.
std::string escape_braces(std::string_view name);
// "a, b, c", or with more than `most`, "a, b and 7 more".
std::string list_text(std::span<const std::string> items, size_t most = 8);
std::string counted(int64_t count, std::string_view noun);  // "1 tensor", "2 tensors"

// "500MiB", "5GB", "1.5 gb" or a count of bytes.
std::optional<int64_t> parse_size_bytes(std::string_view text);
std::string size_text(int64_t bytes);  // "498 MB"

// 32 hex digits of XXH3-128. Stamps in saved checkpoints store these, so it must never change.
std::string hash_text(std::string_view content);
uint64_t hash_number(std::string_view content, uint64_t seed);

// Converts a UTF-8, UTF-16 or UTF-32 file to UTF-8 with no BOM and with "\n" line ends. Throws
// BadInput if it is not text.
std::string decode_text(std::string bytes, const std::string& path);

}  // namespace regraft
