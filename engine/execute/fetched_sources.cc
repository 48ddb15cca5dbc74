#include "engine/execute/fetched_sources.h"

#include <algorithm>
#include <unordered_set>

#include "engine/checkpoint/strided_copy.h"
#include "engine/execute/storage_order.h"
#include "engine/plan/inverse.h"

namespace regraft {
namespace {

// Of a tensor that is only partly wanted, such as a slice, less is fetched at a time.
constexpr int64_t kShortFetchBytes = int64_t{256} << 10;
constexpr int64_t kMaxBlocksAhead = 16;

bool is_remote_read(Expr node, Sources sources) {
  const auto* read = std::get_if<op::Read>(&node->op);
  return read && !read->source.is_intermediate && read->source.index < std::ssize(sources) &&
         sources[read->source.index] && sources[read->source.index]->is_remote();
}

// Whether its tiles read each of its inputs from start to end.
bool reads_in_order(Expr node, Sources sources) {
  if (const auto* view = std::get_if<op::View>(&node->op))
    return std::ranges::is_sorted(view->axes, {}, &op::ViewAxis::axis);
  if (is_remote_read(node, sources)) {
    StorageOrders orders;
    return std::ranges::is_sorted(
        axes_by_stride(storage_order_of(node, orders, sources), node->shape), std::greater());
  }
  return !is<op::Gather>(node) && !is<op::Lookup>(node) && !is<op::Reduce>(node) &&
         !is<op::TopK>(node) && !is<op::Matmul>(node) && !is<op::Interpolate>(node);
}

}  // namespace

int64_t revisited_bytes(Expr value, Sources sources) {
  const std::vector<Expr> nodes = reachable({value});
  if (std::ranges::all_of(nodes, [&](Expr node) { return reads_in_order(node, sources); }))
    return 0;
  int64_t size_bytes = 0;
  for (const Expr node : nodes)
    size_bytes += is_remote_read(node, sources) ? value_bytes(*node) : 0;
  return size_bytes;
}

// A tensor as blocks, each of which is one run in the file.
struct FetchedSources::Grid {
  Grid(const Source& from, TensorId id, bool is_all_wanted)
      : source(from), tensor(id), is_wanted(is_all_wanted) {
    const TensorInfo info = source.checkpoint().tensors[tensor].as_stored();
    shape = info.shape;
    width = size_bytes(info.dtype);
    block.assign(shape.size(), 1);
    int64_t room = (is_wanted ? kFetchBytes : kShortFetchBytes) / width;
    for (const size_t axis : axes_by_stride({source.strides(tensor)}, shape)) {
      block[axis] = std::clamp<int64_t>(room, 1, shape[axis]);
      room = block[axis] == shape[axis] ? room / block[axis] : 1;
    }
    std::ranges::transform(shape, block, std::back_inserter(counts), divide_up);
  }

  Key key(int64_t index) const { return {&source, tensor, index}; }
  Box box(int64_t index) const { return piece_at(whole_box(shape), block, index); }

  const Source& source;
  TensorId tensor;
  bool is_wanted;
  int64_t width = 0;
  Shape shape;
  Shape block;
  Shape counts;
};

class FetchedSources::Cached : public Source {
 public:
  Cached(FetchedSources& owner, const Source& source) : owner_(owner), source_(source) {}

  const Checkpoint& checkpoint() const override { return source_.checkpoint(); }
  Shape strides(TensorId tensor) const override { return source_.strides(tensor); }

  void read(TensorId tensor, const Box& box, std::byte* out) const override {
    if (element_count(box.size) == 0) return;
    const Grid grid(source_, tensor, wanted.contains(tensor));
    Box touched = box;
    for (size_t axis = 0; axis < box.size.size(); ++axis) {
      touched.start[axis] /= grid.block[axis];
      touched.size[axis] =
          divide_up(box.start[axis] + box.size[axis], grid.block[axis]) - touched.start[axis];
    }
    const Shape out_strides = dense_strides(box.size, grid.width);
    for_each_run(grid.counts, touched, [&](int64_t first, int64_t count) {
      for (int64_t index = first; index < first + count; ++index) {
        const Box whole = grid.box(index);
        const Box part = intersect(whole, box).value();
        const Shape from = dense_strides(whole.size, grid.width);
        const auto bytes = owner_.take(grid, index, element_count(part.size) * grid.width);
        strided_copy(part.size, grid.width, bytes.get() + offset_within(part, whole, from), from,
                     out + offset_within(part, box, out_strides), out_strides);
      }
    });
  }

  std::unordered_set<TensorId> wanted;  // Those of which every element is.

 private:
  FetchedSources& owner_;
  const Source& source_;
};

FetchedSources::FetchedSources(Sources sources, const Schedule& schedule, int64_t capacity_bytes)
    : sources_(sources.begin(), sources.end()), free_bytes_(capacity_bytes) {
  if (capacity_bytes == 0) return;
  std::vector<Expr> values;
  values.reserve(schedule.passes.size());
  for (const Pass& pass : schedule.passes) values.push_back(pass.value);
  const ReadMap whole = wholly_used_reads(values);
  for (int index = 0; index < std::ssize(sources); ++index) {
    if (!sources[index] || !sources[index]->is_remote()) continue;
    auto cached = std::make_unique<Cached>(*this, *sources[index]);
    for (const auto& [node, none] : whole) {
      const auto& read = std::get<op::Read>(node->op);
      if (read.source == SourceId{index}) cached->wanted.insert(read.tensor);
    }
    sources_[index] = cached_.emplace_back(std::move(cached)).get();
  }
}

FetchedSources::~FetchedSources() = default;

std::shared_ptr<std::byte[]> FetchedSources::take(const Grid& grid, int64_t index,
                                                  int64_t read_bytes) {
  const Key key = grid.key(index);
  std::unique_lock lock(mutex_);
  while (!blocks_.contains(key) || !blocks_.at(key).bytes) {
    const int64_t end =
        grid.is_wanted ? std::min(index + kMaxBlocksAhead, element_count(grid.counts)) : index + 1;
    int64_t next = index;
    while (next < end && (blocks_.contains(grid.key(next)) ||
                          (next > index && was_fetched_.contains(grid.key(next)))))
      ++next;
    if (next < end && make_room(element_count(grid.box(next).size) * grid.width, next == index)) {
      fetch(grid, next, lock);
    } else {
      changed_.wait(lock);
    }
  }
  Block& block = blocks_.at(key);
  by_worth_.erase({block.unread_bytes > 0, block.last_use, key});
  block.unread_bytes -= read_bytes;
  block.last_use = ++uses_;
  by_worth_.emplace(block.unread_bytes > 0, block.last_use, key);
  return block.bytes;
}

bool FetchedSources::make_room(int64_t size_bytes, bool is_needed) {
  while (free_bytes_ < size_bytes && !by_worth_.empty() &&
         (is_needed || !std::get<0>(*by_worth_.begin()))) {
    const Key key = std::get<Key>(by_worth_.extract(by_worth_.begin()).value());
    free_bytes_ += blocks_.extract(key).mapped().size_bytes;
  }
  return is_needed || free_bytes_ >= size_bytes;
}

void FetchedSources::fetch(const Grid& grid, int64_t index, std::unique_lock<std::mutex>& lock) {
  const Key key = grid.key(index);
  const Box box = grid.box(index);
  const int64_t size_bytes = element_count(box.size) * grid.width;
  blocks_[key] = {.size_bytes = size_bytes, .unread_bytes = size_bytes};
  if (grid.is_wanted) was_fetched_.insert(key);
  free_bytes_ -= size_bytes;
  lock.unlock();
  std::shared_ptr<std::byte[]> bytes;
  std::exception_ptr failure;
  try {
    bytes = std::make_unique_for_overwrite<std::byte[]>(size_bytes);
    grid.source.read(grid.tensor, box, bytes.get());
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  changed_.notify_all();
  if (failure) {
    blocks_.erase(key);
    std::rethrow_exception(failure);
  }
  Block& block = blocks_.at(key);
  block.bytes = std::move(bytes);
  by_worth_.emplace(true, block.last_use = ++uses_, key);
}

}  // namespace regraft
