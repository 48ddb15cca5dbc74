#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/storage/storage.h"

namespace regraft {

// The rows of a sorted table, as in LevelDB, in rising order of key.
using TableRows = std::vector<std::pair<std::string, std::string>>;

bool has_table_magic(const InputFile& file);
// Checks every block against its checksum. Throws BadInput.
TableRows read_table(const InputFile& file);
// Its size depends only on the sizes of the keys and values.
std::string write_table(const TableRows& rows);

// TensorFlow stores a CRC-32C scrambled, since some of what it checks holds CRCs.
uint32_t mask_crc(uint32_t crc);
uint32_t unmask_crc(uint32_t masked);

}  // namespace regraft
