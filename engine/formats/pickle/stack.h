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
  PickleStack(const Location& path, int64_t instruction_count);

  // Runs an instruction that makes no value. False for any other.
  bool try_execute(const Instruction& instruction);

  // After any other: the top value now holds what the instruction took off the stack. This refuses
  // deep nesting as it is built, and not once all of it is in memory.
  void update_nesting();

  void push(ValueId id) { stack_.push_back({id}); }
  // How many values lie above the last mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  ValueId top() const;
  ValueId pop();
  std::vector<ValueId> pop_last(size_t count);
  // All above the last mark, which goes too.
  std::vector<ValueId> pop_to_mark();

  // `what` completes "its pickle ".
  [[noreturn]] void fail(std::string_view what) const;

 private:
  struct Entry {
    ValueId id = 0;
    int nesting = 0;  // Not counting values that came from the memo.
  };

  void check_nesting(size_t levels) const;
  void require(size_t count) const;
  size_t memo_index(const Instruction& instruction) const;
  void memo_put(size_t index);
  void memo_get(size_t index);

  const Location& path_;
  uint64_t max_memo_index_;
  std::vector<Entry> stack_;
  int popped_nesting_ = 0;
  std::vector<size_t> marks_;
  std::vector<ValueId> memo_;
};

}  // namespace regraft
