#pragma once

#include <hdf5.h>

#include <functional>
#include <nlohmann/json.hpp>

// The lister's side of the exchange that engine/formats/hdf5/listing.h describes.
namespace regraft::lister {

using Json = nlohmann::json;

// Sends one message, and waits until the parent has taken it.
void tell(const Json& message);
// Opens the file that the parent serves. No other file can be reached through it.
hid_t open_served_file();
// Returns the offset that `read` would fill its buffer from. Nothing is read, or written to it.
haddr_t offset_read_by(const std::function<void(void* buffer)>& read);

}  // namespace regraft::lister
