#pragma once

#include <string_view>
#include <vector>

#include "engine/checkpoint/tree.h"
#include "engine/formats/pickle/scanner.h"

namespace regraft {

// The stack, marks and memo of pickle's machine. Misuse means a damaged file, and throws BadInput.
class PickleStack {
 public:
  // The instruction count limits the memo, since no valid pickle needs more slots than that.
  PickleStack(const Location& path, int64_t instruction_count);

  // Runs an instruction that makes no value. Returns false for any other.
  bool try_execute(const Instruction& instruction);

  // Call this after any other instruction, to record that the top value holds what was popped. Deep
  // nesting is then refused while it is being built, before all of it is in memory.
  void update_nesting();

  void push(ValueId id) { stack_.push_back({id}); }
  // How many values lie above the last mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  ValueId top() const;
  ValueId pop();
  std::vector<ValueId> pop_last(size_t count);
  // Pops all values above the last mark, and the mark itself.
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
