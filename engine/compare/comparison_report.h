#pragma once

#include "engine/compare/compare.h"
#include "engine/report/render.h"

namespace regraft {

// Tensors whose values differ have a line each. Other differences fold.
std::string render_comparison(const Comparison& comparison, const TextStyle& style = {});
void write_json(std::ostream& out, const Comparison& comparison);
std::string render_markdown(const Comparison& comparison);
std::string render_annotations(const Comparison& comparison);

}  // namespace regraft
