#pragma once

#include "engine/compare/compare.h"
#include "engine/report/render.h"

namespace regraft {

// Each tensor whose values differ gets a line. Other differences are folded into patterns.
std::string render_comparison(const Comparison& comparison, const TextStyle& style = {});
void write_json(std::ostream& out, const Comparison& comparison);
std::string render_markdown(const Comparison& comparison);
std::string render_annotations(const Comparison& comparison);

}  // namespace regraft
