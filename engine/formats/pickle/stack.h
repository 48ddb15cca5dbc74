#pragma once

#include <string_view>
#include <vector>

#include "engine/checkpoint/tree.h"
#include "engine/formats/pickle/scanner.h"

namespace regraft {

// The stack, marks and memo of pickle's machine. Misuse is damage to the file, and throws BadInput.
class PickleStack {
 public:
  // No pickle needs more places in its memo than it has instructions.
  PickleStack(const Path& path, int64_t instruction_count);

  // Runs an instruction that makes no value. False for any other.
  bool perform(const Instruction& instruction);

  void push(ValueId id) { stack_.push_back(id); }
  // How many values lie above the last mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  ValueId top() const;
  ValueId pop();
  std::vector<ValueId> pop_last(size_t count);
  // All above the last mark, which goes too.
  std::vector<ValueId> pop_marked();

  // `what` completes "its pickle ".
  [[noreturn]] void fail(std::string_view what) const;

 private:
  void require(size_t count) const;
  size_t memo_index(const Instruction& instruction) const;
  void remember(size_t index);
  void recall(size_t index);

  const Path& path_;
  uint64_t max_memo_index_;
  std::vector<ValueId> stack_;
  std::vector<size_t> marks_;
  std::vector<ValueId> memo_;
};

}  // namespace regraft
