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
  // Spells a tensor, through the functions below, so that it is left on the stack.
  using SpellTensor = std::function<void(Pickler&, const value::Tensor&)>;

  // Throws BadInput for a cycle that no pickle can express.
  static std::string dump(const Tree& tree, ValueId root, SpellTensor spell_tensor);

  void opcode(Opcode opcode) { pending_bytes() += static_cast<char>(opcode); }
  void boolean(bool flag) { opcode(flag ? Opcode::newtrue : Opcode::newfalse); }
  void integer(int64_t number);
  void text(std::string_view text);
  void global(std::string_view module, std::string_view name);
  void node(ValueId id) { spelled_.push_back({Step::Kind::node, id}); }

 private:
  struct Step {
    enum class Kind : uint8_t {
      bytes,
      global,  // Bytes that are written once, and then recalled.
      node,
      built,  // The node is on the stack, and lacks its items and state.
    };
    Kind kind;
    ValueId id = 0;
    std::string bytes{};
  };

  Pickler(const Tree& tree, SpellTensor spell_tensor)
      : tree_(tree), spell_tensor_(std::move(spell_tensor)) {}

  void perform(const Step& step);
  bool spell_constant(const Value& value);
  void spell_start(const Value& value);
  void spell_contents(const Value& value);
  void spell_bytes(const value::Bytes& bytes);
  void spell_sequence(const value::Sequence& sequence);
  void spell_group(const std::vector<ValueId>& items, Opcode closing);
  void spell_counted(Opcode opcode, int count_bytes, std::string_view bytes);
  void write_memo(Opcode short_opcode, Opcode long_opcode, uint32_t index);
  uint32_t remember();
  std::string& pending_bytes();

  const Tree& tree_;
  SpellTensor spell_tensor_;
  std::string out_;
  std::vector<Step> spelled_;  // What the step in hand has turned into, in order.
  std::unordered_map<ValueId, uint32_t> node_memo_;
  std::unordered_map<std::string, uint32_t> global_memo_;
  uint32_t memo_size_ = 0;
};

}  // namespace regraft
