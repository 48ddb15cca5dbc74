#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "engine/core/diagnostic.h"

namespace regraft {

// What is thrown is one of the two kinds below. A front end reports either.
class Error : public std::runtime_error {
 public:
  explicit Error(Diagnostic what) : std::runtime_error(what.message), diagnostic(std::move(what)) {}
  Diagnostic diagnostic;
};

// A mistake in one value, tensor or rule. Whoever runs the rule records it and goes on, so that one
// run shows every mistake.
class RecipeError : public Error {
 public:
  using Error::Error;
};

// Ends the run. The message names the file and the cause, and the help names the fix.
class FatalError : public Error {
 public:
  using Error::Error;
  FatalError(Code code, std::string message, std::string help = {}, Span span = {})
      : Error({.code = code,
               .message = std::move(message),
               .span = std::move(span),
               .help = std::move(help)}) {}
};

// An input that is absent or cannot be read: exit 2.
class BadInput : public FatalError {
 public:
  explicit BadInput(Diagnostic what) : FatalError(std::move(what)) {}
  explicit BadInput(std::string message, std::string help = {})
      : FatalError(Code::bad_input, std::move(message), std::move(help)) {}
};

// A full disk, an I/O error, a lost device, a signal: exit 3.
class OutsideFailure : public FatalError {
 public:
  explicit OutsideFailure(std::string message, std::string help = {})
      : FatalError(Code::outside_failure, std::move(message), std::move(help)) {}
};

// Runs `body`, and records an error of this kind that it throws. Returns whether it ran to its end.
template <class Kind = RecipeError, class Body>
bool attempt(Diagnostics& diagnostics, Body&& body) {
  try {
    body();
    return true;
  } catch (const Kind& error) {
    diagnostics.push_back(error.diagnostic);
    return false;
  }
}

}  // namespace regraft
