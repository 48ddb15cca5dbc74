#pragma once

#include <string>

#include "engine/core/json.h"
#include "rules/actions/workspace.h"

namespace regraft {

// The value that a normalized initializer gives a tensor. Rejects one that does not fit it.
Expr initial_value(Workspace& workspace, const Json& initializer, const std::string& name,
                   const Shape& shape, DType dtype);

}  // namespace regraft
