#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "engine/checkpoint/layout.h"

namespace regraft {

// Opens a file that `index` names. Throws BadInput if it lies outside the folder, or is absent.
std::shared_ptr<InputFile> open_named_file(const Location& index, std::string_view name);

// Adds the files of a folder as side files, but for those that `is_part` claims for the checkpoint
// itself, and for other copies of the weights. It is asked about a folder with a "/" at its end.
void collect_side_files(Checkpoint& checkpoint, const Location& folder,
                        const std::function<bool(const std::string&)>& is_part);

// Adds the output's side files to its layout.
void lay_out_side_files(const Checkpoint& output, bool look_at_disk, OutputLayout& layout);

}  // namespace regraft
