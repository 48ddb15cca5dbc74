#pragma once

#include <string>
#include <utility>

#include "engine/core/errors.h"

namespace regraft {

// Gives up on one value, tensor or rule. Whoever runs it records the diagnostic and goes on.
[[noreturn]] inline void reject(std::string message, std::string help = {}, Span span = {},
                                Code code = Code::bad_argument) {
  throw Failure({.code = code,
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
  } catch (const Failure& failure) {
    if (failure.diagnostic().span.file) throw;
    Diagnostic placed = failure.diagnostic();
    placed.span = span;
    throw Failure(std::move(placed));
  }
}

// Runs `body`, and records what it rejects. Returns whether it ran to its end.
template <class Body>
bool attempt(Diagnostics& diagnostics, Body&& body) {
  try {
    body();
    return true;
  } catch (const Failure& failure) {
    diagnostics.push_back(failure.diagnostic());
    return false;
  }
}

// The same while parsing, where whatever is rejected makes the recipe invalid.
template <class Body>
bool attempt_parse(Diagnostics& diagnostics, const Span& span, Body&& body) {
  if (attempt(diagnostics, [&] { at(span, body); })) return true;
  diagnostics.back().code = Code::invalid_recipe;
  return false;
}

}  // namespace regraft
