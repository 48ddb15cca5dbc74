#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "engine/checkpoint/plain_data.h"
#include "frontends/driver/live_source.h"

// Between Python's values and the engine's. All of this needs the GIL.
namespace regraft::python {

namespace py = pybind11;

// Of a `_live.Memory`, which must outlive the result.
LiveTensor to_live_tensor(py::handle memory);
// Of a `_live.Held`, likewise.
std::shared_ptr<LiveSource> to_live_source(py::handle held);

// Plain data, with `make_tensor(id, dtype, shape)` in the place of each tensor. Throws BadInput for
// anything else, since nothing in a checkpoint is ever executed.
py::object to_python(const Checkpoint& checkpoint, ValueId node, const py::function& make_tensor,
                     Unfolding& unfolding);

// A name in a checkpoint need not be UTF-8.
py::str to_text(const std::string& text);

}  // namespace regraft::python
