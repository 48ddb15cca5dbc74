#pragma once

#include "engine/storage/local/swap.h"

namespace regraft {

// Makes a swap in a folder atomic. A finished likeness of the folder, made of hard links, takes its
// place while the files move. The real one then returns, since shells and jobs may be inside it.
// False, with nothing changed, where the file system cannot do that.
bool swap_behind_stand_in(Disk& disk, const Path& staging, const Destination& destination,
                          const Swap& swap);

}  // namespace regraft
