// regraft._native, which ../regraft/_native.pyi describes. It meets PyTorch only through addresses
// and callbacks, so one build serves every release.

#include <pybind11/stl.h>

#include <sstream>

#include "engine/core/errors.h"
#include "engine/formats/description/document.h"
#include "engine/report/render.h"
#include "frontends/driver/live_migration.h"
#include "frontends/python/native/values.h"
#include "rules/suggest/suggest.h"

namespace regraft::python {
namespace {

py::tuple rendered(const Report& report, const std::string& entries_json) {
  std::ostringstream json;
  write_json(json, report);
  return py::make_tuple(to_text(json.str()), to_text(entries_json), to_text(render_diff(report)),
                        to_text(render_diagnostics(report.diagnostics)));
}

void stop_on_signal(int64_t /*done_bytes*/, int64_t /*total_bytes*/) {
  const py::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Request to_request(const py::kwargs& options) {
  Request request;
  const auto take = [&]<class T>(const char* name, T& field) {
    if (options.contains(name)) field = options[name].cast<T>();
  };
  const auto take_path = [&](const char* name) -> std::optional<Location> {
    if (!options.contains(name)) return std::nullopt;
    return options[name].cast<std::string>();
  };
  request.recipe = take_path("recipe");
  take("recipe_text", request.recipe_text);
  take("repairs", request.repairs);
  take("params", request.json_params);
  take("typed_params", request.params);
  Assignments inputs;
  take("inputs", inputs);
  request.inputs.insert(inputs.begin(), inputs.end());
  take("weights", request.weights);
  if (options.contains("config"))
    request.config = parse_json(options["config"].cast<std::string>(), "the config");
  take("start", request.from);
  take("follow", request.follow);
  take("drop", request.drop);
  take("carry", request.carry);
  take("at", request.at);
  take("seed", request.seed);
  take("strict", request.strict);
  take("dry_run", request.dry_run);
  take("force", request.execution.force);
  take("device", request.execution.device);
  std::vector<std::string> sources;
  take("sources", sources);
  request.sources.assign(sources.begin(), sources.end());
  request.target = take_path("target");
  request.adapter = take_path("adapter");
  request.output = FileOutput{take_path("output")};
  request.execution.progress = stop_on_signal;
  if (options.contains("held_source")) request.sources = {to_live_source(options["held_source"])};
  if (options.contains("held_target")) request.target = to_live_source(options["held_target"]);
  if (options.contains("with_optimizer")) {
    std::string config = "null";
    take("model_config", config);
    request.output =
        ModelOutput{options["with_optimizer"].cast<bool>(), options["with_ema"].cast<bool>(),
                    parse_json(config, "the model's config")};
  }
  return request;
}

std::unique_ptr<LiveMigration> make_migration(const py::kwargs& options) {
  Request request = to_request(options);
  const py::gil_scoped_release unlock;
  return std::make_unique<LiveMigration>(std::move(request));
}

py::list output_weights(const LiveMigration& migration, ValueId state_dict) {
  py::list list;
  for (const Weight& weight : migration.weights(state_dict)) {
    list.append(py::make_tuple(to_text(weight.name), weight.value, weight.tensor));
  }
  return list;
}

py::object output_value(const LiveMigration& migration, ValueId node,
                        const py::function& make_tensor) {
  Unfolding unfolding(migration.output().tree);
  return to_python(migration.output(), node, make_tensor, unfolding);
}

void fill_places(LiveMigration& migration,
                 const std::vector<std::pair<TensorId, py::object>>& memories) {
  FillTargets places;
  for (const auto& [tensor, memory] : memories) places[tensor].push_back(to_live_tensor(memory));
  const py::gil_scoped_release unlock;
  migration.fill(std::move(places));
}

// It points at the last rule that touched the tensor.
template <Severity severity>
void record(LiveMigration& migration, const std::string& code, std::string message,
            std::string help, const std::optional<std::string>& tensor,
            std::vector<std::string> rules) {
  Span span;
  for (const TensorRow& row : migration.report().tensors) {
    if (row.name == tensor && !row.steps.empty()) span = row.steps.back().span;
  }
  migration.record({{severity, parse_code(code).value(), std::move(message), span, tensor,
                     std::move(help), std::move(rules)}});
}

std::string draft_rules(py::handle source, py::handle target, const std::string& evidence,
                        std::set<std::string> proven, bool must_run) {
  using suggest::PairBy;
  const std::map<std::string, PairBy> kinds = {
      {"names", PairBy::names}, {"order", PairBy::order}, {"values", PairBy::values}};
  const std::shared_ptr<LiveSource> from = to_live_source(source);
  const std::shared_ptr<LiveSource> to = to_live_source(target);
  return suggest::suggest_rules({*from, load_weights({&from->checkpoint()}, {}).weights},
                                {*to, load_weights({&to->checkpoint()}, {}).weights},
                                {kinds.at(evidence), std::move(proven), must_run})
      .text;
}

void translate_failure(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const py::module_ reports = py::module_::import("regraft._report");
    const py::object report =
        reports.attr("Report")(*rendered({.diagnostics = {error.diagnostic}}, "{}"));
    PyErr_SetObject(reports.attr("MigrationError").ptr(), report.ptr());
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  using py::literals::operator""_a;
  const py::arg_v no_tensor = "tensor"_a = py::none();
  const py::arg_v no_rules = "rules"_a = py::list();
  module.attr("version") = REGRAFT_VERSION;
  py::register_local_exception_translator(translate_failure);

  py::class_<LiveMigration>(module, "Migration")
      .def(py::init(&make_migration))
      .def("is_ok", [](const LiveMigration& self) { return self.report().ok(); })
      .def("computes", [](const LiveMigration& self) { return !self.report().device.empty(); })
      .def("rendered",
           [](const LiveMigration& self) { return rendered(self.report(), self.entries_json()); })
      .def("refuse", record<Severity::error>, "code"_a, "message"_a, "help"_a, no_tensor, no_rules)
      .def("warn", record<Severity::warning>, "code"_a, "message"_a, "help"_a, no_tensor, no_rules)
      .def("write_files", &LiveMigration::apply, Unlocked())
      .def("weights", output_weights)
      .def("module_versions",
           [](const LiveMigration& self, ValueId state_dict) {
             return module_versions(self.output().tree, state_dict);
           })
      .def("model", &LiveMigration::weights_node)
      .def("ema", &LiveMigration::ema)
      .def("optimizer", &LiveMigration::optimizer)
      .def("value", output_value)
      .def("fill", fill_places)
      .def("is_partly_filled", &LiveMigration::is_partly_filled);

  module.def(
      "describe_path",
      [](const std::string& path, const std::optional<std::string>& weights) {
        return describe_checkpoint(path, weights, std::nullopt, false);
      },
      Unlocked());
  module.def(
      "stamp",
      [](const std::string& chain) {
        FileLoader loader;
        return stamp_json(latest_stamp(parse_chain(chain, loader)));
      },
      Unlocked());
  module.def("draft_rules", draft_rules);
  module.def("yaml_line",
             [](const std::string& json) { return print_line(parse_json(json, "a rule")); });
  module.def("describe_held", [](py::handle held) { return to_live_source(held)->describe(); });
}

}  // namespace regraft::python
