#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/storage/storage.h"

namespace regraft {

// The rows of a LevelDB-style sorted table, in ascending order of key.
using TableRows = std::vector<std::pair<std::string, std::string>>;

bool has_table_magic(const InputFile& file);
// Checks every block against its checksum. Throws BadInput.
TableRows read_table(const InputFile& file);
// The table's size depends only on the sizes of the keys and values.
std::string write_table(const TableRows& rows);

// TensorFlow masks each stored CRC-32C, since a CRC of data that itself contains CRCs is weak.
uint32_t mask_crc(uint32_t crc);
uint32_t unmask_crc(uint32_t masked);

}  // namespace regraft
