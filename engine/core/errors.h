#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "engine/core/diagnostic.h"

namespace regraft {

// What stops a run at once. Mistakes in a recipe are collected as diagnostics instead.
class Failure : public std::runtime_error {
 public:
  explicit Failure(Diagnostic diagnostic)
      : std::runtime_error(diagnostic.message), diagnostic_(std::move(diagnostic)) {}
  const Diagnostic& diagnostic() const { return diagnostic_; }

 private:
  Diagnostic diagnostic_;
};

// Bad usage, or an input that is absent or cannot be read: exit 2.
// The message names the file and the cause, and the help names the fix.
class BadInput : public Failure {
 public:
  using Failure::Failure;
  explicit BadInput(std::string message, std::string help = {})
      : Failure({.code = Code::bad_input, .message = std::move(message), .help = std::move(help)}) {
  }
};

// A full disk, an I/O error, a lost device, a signal: exit 3.
class OutsideFailure : public Failure {
 public:
  explicit OutsideFailure(std::string message, std::string help = {})
      : Failure({.code = Code::outside_failure,
                 .message = std::move(message),
                 .help = std::move(help)}) {}
};

}  // namespace regraft
