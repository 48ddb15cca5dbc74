#pragma once

#include <string>
#include <utility>

#include "engine/core/errors.h"

namespace regraft {

// Gives up on one value, tensor or rule.
[[noreturn]] inline void reject(std::string message, std::string help = {}, Span span = {},
                                Code code = Code::bad_argument) {
  throw RecipeError({.code = code,
                     .message = std::move(message),
                     .span = std::move(span),
                     .help = std::move(help)});
}

// The same, for a mistake that no checkpoint could put right.
[[noreturn]] inline void reject_recipe(std::string message, std::string help = {}, Span span = {}) {
  reject(std::move(message), std::move(help), std::move(span), Code::invalid_recipe);
}

// Runs `body`, and points at `span` whatever it rejects without a place.
template <class Body>
auto at(const Span& span, Body&& body) {
  try {
    return body();
  } catch (Error& error) {
    if (!error.diagnostic.span.file) error.diagnostic.span = span;
    throw;
  }
}

// While parsing, any error makes the recipe invalid, also a file of it that cannot be read.
template <class Body>
bool attempt_parse(Diagnostics& diagnostics, const Span& span, Body&& body) {
  if (attempt<Error>(diagnostics, [&] { at(span, body); })) return true;
  diagnostics.back().code = Code::invalid_recipe;
  return false;
}

}  // namespace regraft
