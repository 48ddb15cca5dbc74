#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/checkpoint/tree.h"
#include "engine/formats/pickle/opcodes.h"

namespace regraft {

// Writes a tree as protocol 2, with only the opcodes that `torch.load(weights_only=True)` accepts
// wherever a value allows it. Shared nodes stay shared. It does not recurse.
class Pickler {
 public:
  // Uses the methods below to write the opcodes that leave a tensor on pickle's stack.
  using TensorWriter = std::function<void(Pickler&, const value::Tensor&)>;

  // Throws BadInput for a cycle that no pickle can express.
  static std::string dump(const Tree& tree, ValueId root, TensorWriter write_tensor);

  void opcode(Opcode opcode) { pending_bytes() += static_cast<char>(opcode); }
  void boolean(bool flag) { opcode(flag ? Opcode::newtrue : Opcode::newfalse); }
  void integer(int64_t number);
  void text(std::string_view text);
  void global(std::string_view module, std::string_view name);
  void node(ValueId id) { new_tasks_.push_back({Task::Kind::node, id}); }

 private:
  struct Task {
    enum class Kind : uint8_t {
      bytes,
      global,  // Bytes that are written once, and then fetched from the memo.
      node,
      built,  // The node is on the stack, and still needs its items and state.
    };
    Kind kind;
    ValueId id = 0;
    std::string bytes{};
  };

  Pickler(const Tree& tree, TensorWriter write_tensor)
      : tree_(tree), write_tensor_(std::move(write_tensor)) {}

  void run_task(const Task& task);
  bool write_constant(const Value& value);
  void write_constructor(const Value& value);
  void write_contents(const Value& value);
  void write_bytes(const value::Bytes& bytes);
  void write_sequence(const value::Sequence& sequence);
  void write_marked_items(const std::vector<ValueId>& items, Opcode closing);
  void write_with_length(Opcode opcode, int count_bytes, std::string_view bytes);
  void write_memo(Opcode short_opcode, Opcode long_opcode, uint32_t index);
  uint32_t memo_put();
  std::string& pending_bytes();

  const Tree& tree_;
  TensorWriter write_tensor_;
  std::string out_;
  std::vector<Task> new_tasks_;  // What the current task has expanded into, in order.
  std::unordered_map<ValueId, uint32_t> node_memo_;
  std::unordered_map<std::string, uint32_t> global_memo_;
  uint32_t memo_size_ = 0;
};

}  // namespace regraft
