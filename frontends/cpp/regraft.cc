#include "frontends/cpp/regraft/regraft.h"

#include <sstream>
#include <unordered_map>

#include "engine/core/errors.h"
#include "engine/report/render.h"
#include "frontends/driver/live_migration.h"

namespace regraft {
namespace {

Request request_for(const std::string& recipe, const std::string& source,
                    const Settings& settings) {
  Request request;
  request.recipe = recipe;
  if (!source.empty()) request.sources = {source};
  request.params.assign(settings.params.begin(), settings.params.end());
  request.inputs.insert(settings.inputs.begin(), settings.inputs.end());
  request.target = settings.target;
  request.weights = settings.weights;
  request.seed = settings.seed;
  request.strict = settings.strict;
  request.dry_run = settings.dry_run;
  request.execution.device = settings.device;
  request.execution.force = settings.force;
  return request;
}

MigrationReport rendered(const Report& report) {
  std::ostringstream json;
  write_json(json, report);
  return {report.ok(), render_diff(report), render_diagnostics(report.diagnostics), json.str()};
}

MigrationReport checked(const Report& report) {
  if (!report.ok()) throw MigrationError(rendered(report));
  return rendered(report);
}

LiveTensor live_tensor(const ModelTensor& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  if (!dtype || dtype == DType::any_float) {
    throw BadInput(tensor.name + " has the unknown dtype " + tensor.dtype);
  }
  LiveTensor live{*dtype, tensor.shape, tensor.strides, static_cast<std::byte*>(tensor.data)};
  if (!tensor.transfer) return live;
  live.transfer = [&tensor](const Box& box, std::byte* host, bool to_host) {
    tensor.transfer(box.start, box.size, host, to_host);
  };
  return live;
}

std::shared_ptr<Source> as_target(const std::vector<ModelTensor>& model) {
  auto target = std::make_shared<LiveSource>("the model");
  Tree& tree = target->tree();
  std::unordered_map<const void*, TensorId> by_address;
  value::Dict root;
  for (const ModelTensor& tensor : model) {
    const LiveTensor live = live_tensor(tensor);
    const auto tied_index = by_address.find(live.data);
    const bool is_tied =
        tied_index != by_address.end() && target->tensor(tied_index->second).is_same_as(live);
    const TensorId id = is_tied ? tied_index->second : target->add_tensor(live, tensor.is_buffer);
    if (live.data) by_address[live.data] = id;
    root.items.emplace_back(tree.add(tensor.name), tree.add(value::Tensor{id}));
  }
  target->set_root(tree.add(std::move(root)), true);
  return target;
}

}  // namespace

MigrationReport plan(const std::string& recipe, const std::string& source,
                     const Settings& settings) {
  Request request = request_for(recipe, source, settings);
  request.dry_run = true;
  return rendered(LiveMigration(std::move(request)).report());
}

MigrationReport migrate(const std::string& recipe, const std::string& source,
                        const std::string& output, const Settings& settings) {
  Request request = request_for(recipe, source, settings);
  request.output = FileOutput{output};
  LiveMigration migration(std::move(request));
  migration.apply();
  return checked(migration.report());
}

MigrationReport load_into(const std::vector<ModelTensor>& model, const std::string& recipe,
                          const std::string& source, const Settings& settings) {
  Request request = request_for(recipe, source, settings);
  request.output = ModelOutput{};
  try {
    request.target = as_target(model);
  } catch (const Error& error) {
    throw MigrationError(rendered({.diagnostics = {error.diagnostic}}));
  }
  LiveMigration migration(std::move(request));
  if (migration.report().ok() && !settings.dry_run) migration.fill(migration.model_tensors());
  return checked(migration.report());
}

}  // namespace regraft
