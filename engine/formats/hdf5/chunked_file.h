#pragma once

#include "engine/formats/hdf5/listing.h"
#include "engine/storage/inflate.h"

namespace regraft::hdf5 {

// Shows a chunked dataset of `whole` as a file of its values in row-major order. A dataset may have
// millions of chunks, most of them never written, so they are not given to the source one by one.
std::shared_ptr<InputFile> chunked_file(const Record& whole, const std::string& name,
                                        Dataset dataset, InflatedFiles inflated);

}  // namespace regraft::hdf5
