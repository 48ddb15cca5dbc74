#include "engine/formats/pickle/stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

constexpr ValueId kEmptyMemoSlot = -1;

}  // namespace

PickleStack::PickleStack(const Location& path, int64_t instruction_count)
    : path_(path), max_memo_index_(std::max<int64_t>(instruction_count, 0xffff)) {}

bool PickleStack::try_execute(const Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::proto:
      if (instruction.number > 5)
        fail(fmt::format("has the unknown protocol {}", instruction.number));
      return true;
    case Opcode::frame:
      return true;
    case Opcode::mark:
      marks_.push_back(stack_.size());
      check_nesting(marks_.size());
      return true;
    case Opcode::pop:
      // If nothing is above the mark, POP removes the mark.
      if (!marks_.empty() && marks_.back() == stack_.size()) {
        marks_.pop_back();
      } else {
        pop();
      }
      popped_nesting_ = 0;
      return true;
    case Opcode::pop_mark:
      pop_to_mark();
      popped_nesting_ = 0;
      return true;
    case Opcode::dup:
      push(top());
      return true;
    case Opcode::memoize:
      memo_put(memo_.size());
      return true;
    case Opcode::binput:
    case Opcode::long_binput:
    case Opcode::text_put:
      memo_put(memo_index(instruction));
      return true;
    case Opcode::binget:
    case Opcode::long_binget:
    case Opcode::text_get:
      memo_get(memo_index(instruction));
      return true;
    default:
      return false;
  }
}

void PickleStack::update_nesting() {
  int& nesting = stack_.back().nesting;
  nesting = std::max(nesting, std::exchange(popped_nesting_, 0));
  check_nesting(nesting);
}

ValueId PickleStack::top() const {
  require(1);
  return stack_.back().id;
}

ValueId PickleStack::pop() {
  const ValueId id = top();
  popped_nesting_ = std::max(popped_nesting_, stack_.back().nesting + 1);
  stack_.pop_back();
  return id;
}

std::vector<ValueId> PickleStack::pop_last(size_t count) {
  require(count);
  std::vector<ValueId> items(count);
  for (size_t i = count; i-- > 0;) items[i] = pop();
  return items;
}

std::vector<ValueId> PickleStack::pop_to_mark() {
  if (marks_.empty()) fail("closes a group that it never opened");
  std::vector<ValueId> items = pop_last(stack_.size() - marks_.back());
  marks_.pop_back();
  return items;
}

void PickleStack::fail(std::string_view what) const {
  fail_damaged(path_, fmt::format("its pickle {}", what));
}

void PickleStack::check_nesting(size_t levels) const {
  if (levels > kMaxPickleNesting) {
    fail_past_limit(path_, kMaxPickleNesting, "levels of nesting in a pickle");
  }
}

void PickleStack::require(size_t count) const {
  if (depth() < count) fail("takes more values than it has");
}

size_t PickleStack::memo_index(const Instruction& instruction) const {
  uint64_t index = instruction.number;
  if (instruction.opcode == Opcode::text_get || instruction.opcode == Opcode::text_put) {
    const std::string_view text = instruction.bytes;
    if (std::from_chars(text.begin(), text.end(), index).ec != std::errc()) index = UINT64_MAX;
  }
  if (index > max_memo_index_) fail("has an impossible memo index");
  return index;
}

void PickleStack::memo_put(size_t index) {
  if (index >= memo_.size()) memo_.resize(index + 1, kEmptyMemoSlot);
  memo_[index] = top();
}

void PickleStack::memo_get(size_t index) {
  if (index >= memo_.size() || memo_[index] == kEmptyMemoSlot)
    fail("recalls a value that it never had");
  push(memo_[index]);
}

}  // namespace regraft
