#include "engine/ranks/identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

#include "engine/core/errors.h"
#include "engine/core/overloaded.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

// Hashes a sequence of lines in bounded memory.
class Digest {
 public:
  void add(std::string_view line) {
    fmt::format_to(std::back_inserter(text_), "{}:{}", line.size(), line);
    if (text_.size() > size_t{1} << 20) text_ = hash_text(text_);
  }
  std::string value() const { return hash_text(text_); }

 private:
  std::string text_;
};

std::string fill_text(const op::Fill& fill) {
  return std::visit(
      Overloaded{[](const op::Fill::Constant& constant) {
                   const auto text = [](auto value) { return fmt::format("{}", value); };
                   return fmt::format("constant {} {}", constant.value.index(),
                                      std::visit(text, constant.value));
                 },
                 [](const op::Fill::Identity& eye) { return fmt::format("eye {}", eye.groups); },
                 [](const op::Fill::Literal& literal) { return "literal " + literal.bytes; },
                 [](const op::Fill::Uniform& uniform) {
                   const auto& [key, low, high] = uniform;
                   return fmt::format("uniform {} {} {}", key, low, high);
                 },
                 [](const op::Fill::Normal& normal) {
                   const auto& [key, mean, deviation, low, high] = normal;
                   return fmt::format("normal {} {} {} {} {}", key, mean, deviation, low, high);
                 }},
      fill.method);
}

// An operation's arguments, without its inputs. The bindings stop compiling if a field is added.
std::string arguments_text(const Op& operation) {
  return std::visit(
      Overloaded{[](const op::Read& read) {
                   const auto& [source, tensor, content] = read;
                   return fmt::format("{} {}", source.index, tensor);
                 },
                 [](const op::View& view) {
                   const auto& [input, axes] = view;
                   std::string text;
                   for (const auto& [axis, start, step] : axes) {
                     text += fmt::format("{} {} {},", axis, start, step);
                   }
                   return text;
                 },
                 [](const op::Reshape&) { return std::string(); },
                 [](const op::Gather& gather) {
                   const auto& [input, axis, indices] = gather;
                   return fmt::format("{} {}", axis, indices);
                 },
                 [](const op::Lookup& lookup) {
                   const auto& [input, indices, axis] = lookup;
                   return std::to_string(axis);
                 },
                 [](const op::TopK& top) {
                   const auto& [input, k, gives_indices] = top;
                   return fmt::format("{} {}", k, gives_indices);
                 },
                 [](const op::Concat& concat) {
                   const auto& [members, axis] = concat;
                   return std::to_string(axis);
                 },
                 [](const op::Fill& fill) { return fill_text(fill); },
                 [](const op::Cast& cast) {
                   const auto& [input, saturate] = cast;
                   return fmt::format("{}", saturate);
                 },
                 [](const op::Repack& repack) {
                   const auto& [input, packs, fields, table, block_type] = repack;
                   const auto& [bits, order, is_less_one] = fields;
                   return fmt::format("{} {} {} {} {}", packs, bits, static_cast<int>(order),
                                      is_less_one, block_type ? dtype_name(*block_type) : "");
                 },
                 [](const op::Elementwise& elementwise) {
                   const auto& [kind, operands] = elementwise;
                   return std::to_string(static_cast<int>(kind));
                 },
                 [](const op::Reduce& reduce) {
                   const auto& [kind, input, axes] = reduce;
                   return fmt::format("{} {}", static_cast<int>(kind), axes);
                 },
                 [](const op::Matmul&) { return std::string(); },
                 [](const op::Interpolate& interpolate) {
                   const auto& [input, axes, mode, align_corners, antialias] = interpolate;
                   return fmt::format("{} {} {} {}", axes, static_cast<int>(mode), align_corners,
                                      antialias);
                 },
                 [](const op::AssertEqual&) { return std::string(); }},
      operation);
}

void add_expressions(const Plan& plan, Digest& digest) {
  std::vector<Expr> values;
  for (const PlannedTensor& tensor : plan.tensors) {
    if (tensor.value != nullptr) values.push_back(tensor.value);
  }
  std::unordered_map<Expr, int64_t> numbers;
  for (const Expr node : reachable(values)) {
    std::vector<int64_t> operands;
    for (const Expr input : inputs(node)) operands.push_back(numbers.at(input));
    numbers.emplace(node, std::ssize(numbers));
    digest.add(fmt::format("{} {} {} {} {}", node->op.index(), dtype_name(node->dtype), node->shape,
                           operands, arguments_text(node->op)));
  }
  for (const PlannedTensor& tensor : plan.tensors) {
    digest.add(tensor.value == nullptr ? "" : std::to_string(numbers.at(tensor.value)));
  }
}

void add_layout(const OutputLayout& layout, size_t tensor_count, Digest& digest) {
  const std::vector<uint32_t> no_checksums(tensor_count);
  for (const FileLayout& file : layout.files) {
    digest.add(fmt::format("{} {}", file.name, file.size_bytes));
    for (const auto& [tensor, offset_bytes] : file.placements) {
      digest.add(fmt::format("{} {}", tensor, offset_bytes));
    }
    if (!file.framing) continue;
    for (const auto& [offset_bytes, bytes] : file.framing(no_checksums)) {
      digest.add(fmt::format("{} {}", offset_bytes, hash_text(bytes)));
    }
  }
}

}  // namespace

std::string Identity::job_name() const { return hash_text(plan + source + inodes); }

Identity identify(const Plan& plan, const OutputLayout& layout,
                  std::span<const std::shared_ptr<InputFile>> files) {
  Digest work;
  work.add(REGRAFT_VERSION);
  add_expressions(plan, work);
  add_layout(layout, plan.tensors.size(), work);

  Digest source;
  Digest inodes;
  const auto add_file = [&](const InputFile& file) {
    source.add(file.version().content);
    inodes.add(file.version().file);
  };
  for (const auto& file : files) add_file(*file);
  for (const FileLayout& file : layout.files) {
    if (file.copy_from) add_file(*file.copy_from->open());
  }
  return {work.value(), source.value(), inodes.value()};
}

void agree(ProcessGroup& group, const Identity& identity) {
  const std::string plan = fmt::format("{} {} ", identity.writes, identity.plan);
  group.set_phase(ProcessGroup::Phase::planned, plan + identity.source);
  if (!group.is_rank_zero()) return;
  std::vector<std::string> other_plans;
  std::vector<std::string> other_sources;
  int rank = 0;
  for (const std::string& text : group.wait_for_phase(ProcessGroup::Phase::planned)) {
    ++rank;
    if (text == plan + identity.source) continue;
    (text.starts_with(plan) ? other_sources : other_plans).push_back(fmt::format("rank {}", rank));
  }
  if (!other_plans.empty()) {
    throw BadInput(fmt::format("the plan of {} is not that of rank 0", list_text(other_plans)),
                   "give every rank the same recipe, options, source and release of Regraft");
  }
  if (!other_sources.empty()) {
    throw BadInput(
        fmt::format("the source of {} is not that of rank 0: a file has another size or "
                    "modification time",
                    list_text(other_sources)),
        "read it from a shared file system, or copy it with its times (`cp -p`, `rsync -t`)");
  }
}

}  // namespace regraft
