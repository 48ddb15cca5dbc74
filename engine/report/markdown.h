#pragma once

#include <string>
#include <string_view>

namespace regraft {

// GitHub takes 65,536 characters. The rest is left for a marker that a workflow may add.
inline constexpr size_t kMostCommentBytes = 65'000;

// A fenced block that no text can break out of. Lines that do not fit are left out of its middle.
std::string markdown_block(std::string_view text, std::string_view language, size_t most_bytes);

}  // namespace regraft
