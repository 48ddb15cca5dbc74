#include "frontends/driver/saved_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/description/description.h"
#include "engine/formats/formats.h"

namespace regraft {
namespace {

constexpr const char* kPlanKind = "regraft plan";
constexpr size_t kKindWithinBytes = 48;  // It is the first key.

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <class Value>
std::optional<Value> optional_at(const Json& table, const char* key) {
  return table.at(key).is_null() ? std::nullopt : std::optional(table.at(key).get<Value>());
}

Json rows_of(const std::vector<Signature>& signatures) {
  Json rows = Json::array();
  for (const auto& [name, info, tie] : signatures)
    rows.push_back({name, dtype_name(info.dtype), info.shape});
  return rows;
}

std::vector<Signature> signatures_in(const Json& rows) {
  std::vector<Signature> signatures;
  for (const Json& row : rows) {
    const DType dtype = parse_dtype(row.at(1).get<std::string>()).value();
    signatures.push_back({row.at(0).get<std::string>(), {dtype, row.at(2).get<Shape>()}});
  }
  return signatures;
}

std::vector<Signature> results_in(const Report& report) {
  std::vector<Signature> signatures;
  signatures.reserve(report.tensors.size());
  for (const TensorRow& row : report.tensors)
    signatures.push_back({row.name, {row.dtype, row.shape}});
  return signatures;
}

std::string content_of(const Location& path) {
  const std::shared_ptr<InputFile> file = path.open();
  if (file->size_bytes() > kMaxTextBytes) {
    throw BadInput(path.string() + " is too large for a saved plan",
                   "copy it to the output by hand");
  }
  return file->read_all();
}

// A text is embedded as a list of its lines. Of any other file, a hash tells whether it has
// changed.
void embed_files(const Request& request, const FileLoader& loader, Json& document) {
  const auto embed = [&](const std::string& path, const std::string& text) {
    document["files"][path] = split(text, '\n');
  };
  for (const auto& [path, file] : loader.texts()) embed(path, file->text);
  for (const auto& [path, index] : loader.opened()) {
    const Checkpoint& checkpoint = loader.sources()[index]->checkpoint();
    if (checkpoint.has_data ||
        std::ranges::count(request.sources, CheckpointRef(checkpoint.path)) > 0)
      continue;
    embed(path, is_description(probe_path(checkpoint.path))
                    ? read_text_file(checkpoint.path)->text
                    : describe(checkpoint, load_weights({&checkpoint}, {}).weights, false));
  }
  for (const auto& [path, file] : loader.side_files()) {
    const std::string content = content_of(file);
    if (is_utf8(content)) {
      embed(path, content);
    } else {
      document["hashes"][path] = hash_text(content);
    }
  }
}

// A tensor a line, so that two plans can be compared as text.
std::string plan_text(const Json& document) {
  std::string text;
  for (const auto& item : document.items()) {
    text += fmt::format("{}\n \"{}\": ", text.empty() ? "{" : ",", item.key());
    if (!item.value().is_array()) {
      text += dump_json(item.value(), item.key() == "files" ? 1 : -1);
      continue;
    }
    text += "[";
    for (const Json& row : item.value())
      text += (text.ends_with('[') ? "\n  " : ",\n  ") + dump_json(row);
    text += "]";
  }
  return text + "\n}\n";
}

// A slip on the command line must not cost a checkpoint or a recipe.
void check_replaceable(const Location& path) {
  const Probe old = probe_path(path);
  const std::string_view start = std::string_view(old.head).substr(0, kKindWithinBytes);
  if (start.empty() || start.find(fmt::format("\"{}\"", kPlanKind)) != std::string::npos) return;
  throw BadInput(path.string() + " exists, and is not a saved plan",
                 "give --save-plan another name, or delete the file");
}

// Turns a key that is absent, or of the wrong type, into an error that names the file.
template <class Body>
auto reading_plan(const std::string& path, Body body) {
  const auto damaged = [&] {
    return BadInput(path + " is a damaged plan", "save it again with --save-plan");
  };
  try {
    return body();
  } catch (const Json::exception&) {
    throw damaged();
  } catch (const std::bad_optional_access&) {
    throw damaged();
  }
}

// A source on which the recipe fails is not the one that was reviewed.
void blame_the_source(Diagnostics& diagnostics) {
  const auto is_mismatch = [](const Diagnostic& each) {
    return each.code == Code::source_mismatch && each.severity == Severity::error;
  };
  if (std::ranges::any_of(diagnostics, is_mismatch))
    std::erase_if(diagnostics, std::not_fn(is_mismatch));
  for (Diagnostic& each : diagnostics) {
    const bool is_of_entries = each.code == Code::stale_entry || each.code == Code::ambiguous_state;
    if (exit_code({each}) == 1 && !is_of_entries) each.code = Code::stale_plan;
  }
}

}  // namespace

void save_plan(const Location& path, const ProgramFiles& program, const Request& request,
               const CompiledPlan& compiled, const FileLoader& loader, const Report& report) {
  check_replaceable(path);
  const bool has_steps = program.is_chain && !compiled.steps.empty();
  Json steps = Json::array();
  for (const Location& step : program.steps) steps.push_back(step.string());
  Json document = {
      {"kind", kPlanKind},
      {"version", 1},
      {"recipe", {{"name", program.name}, {"steps", steps}, {"chain", program.is_chain}}},
      {"options",
       {{"set", request.params},
        {"set-json", request.json_params},
        {"target", request.target ? Json(std::get<Location>(*request.target).string()) : Json()},
        {"weights", or_null(request.weights)},
        {"seed", or_null(request.seed)},
        {"format", or_null(std::get<FileOutput>(request.output).format)},
        {"follow", request.follow},
        {"drop", request.drop},
        {"carry", request.carry},
        {"again", request.again},
        {"reverse", request.reverse},
        {"at", or_null(request.at)},
        {"from-found", !request.from && !request.reverse},
        {"from", has_steps && (request.reverse || !request.at) ? Json(compiled.steps.front())
                                                               : or_null(request.from)},
        {"to", has_steps && !(request.reverse && request.at) ? Json(compiled.steps.back())
                                                             : or_null(request.to)}}},
      {"runs", compiled.steps},
      {"files", Json::object()},
      {"hashes", Json::object()},
      {"values", compiled.values_read}};
  embed_files(request, loader, document);
  document["source"] = rows_of(compiled.origins);
  document["tensors"] = rows_of(results_in(report));
  write_small_file(path, plan_text(document));
}

SavedPlan::SavedPlan(const Location& path)
    : file_(path), path_(path.string()), document_(parse_json(read_text_file(path)->text, path_)) {
  if (!document_.is_object() || document_.value("kind", Json()) != kPlanKind) {
    throw BadInput(path_ + " is not a saved plan", "make one with --dry-run --save-plan FILE");
  }
  if (document_.value("version", Json()) != 1) {
    throw BadInput(path_ + " was saved by a later release",
                   "upgrade Regraft, or save the plan again");
  }
}

void SavedPlan::prepare(Request& request, FileLoader& loader) const {
  reading_plan(path_, [&] {
    const Json& options = document_.at("options");
    request.params = options.at("set").get<Assignments>();
    request.json_params = options.at("set-json").get<Assignments>();
    const auto target = optional_at<std::string>(options, "target");
    if (!request.target && target) request.target = file_.parse(*target);
    if (!request.weights) request.weights = optional_at<std::string>(options, "weights");
    std::optional<std::string>& format = std::get<FileOutput>(request.output).format;
    if (!format) format = optional_at<std::string>(options, "format");
    for (const auto& [key, names] : {std::pair("follow", &request.follow),
                                     {"drop", &request.drop},
                                     {"carry", &request.carry}}) {
      std::ranges::copy(options.value(key, std::vector<std::string>()), std::back_inserter(*names));
    }
    request.seed = optional_at<uint64_t>(options, "seed");
    request.again = request.again || options.at("again").get<bool>();
    request.reverse = options.at("reverse").get<bool>();
    request.from = optional_at<std::string>(options, "from");
    if (options.contains("at")) request.at = optional_at<std::string>(options, "at");
    request.is_from_assumed = options.value("from-found", false);
    request.to = optional_at<std::string>(options, "to");
    for (const auto& file : document_.at("files").items()) {
      loader.put_text(
          file_.parse(file.key()),
          fmt::format("{}", fmt::join(file.value().get<std::vector<std::string>>(), "\n")));
    }
    for (const auto& file : document_.at("hashes").items()) {
      if (hash_text(content_of(file_.parse(file.key()))) == file.value().get<std::string>())
        continue;
      throw FatalError(Code::stale_plan,
                       fmt::format("{} has changed since {} was saved", file.key(), path_),
                       "review and save the plan again");
    }
  });
}

ProgramFiles SavedPlan::program() const {
  return reading_plan(path_, [&] {
    const Json& recipe = document_.at("recipe");
    ProgramFiles files{recipe.at("name").get<std::string>(), {}, recipe.at("chain").get<bool>()};
    for (const Json& step : recipe.at("steps"))
      files.steps.push_back(file_.parse(step.get<std::string>()));
    return files.steps.empty() ? find_program(files.name) : files;
  });
}

void SavedPlan::verify(const std::optional<CompiledPlan>& compiled, Report& report) const {
  if (!compiled) {
    blame_the_source(report.diagnostics);
    return;
  }
  reading_plan(path_, [&] {
    const auto differences = [&](const char* what, const std::vector<Signature>& now,
                                 const char* key) {
      return compare_signatures(now, signatures_in(document_.at(key)),
                                {what, path_, {}, Code::stale_plan, Severity::error, false});
    };
    Diagnostics stale = differences("the source", compiled->origins, "source");
    for (const auto& then : document_.at("values").items()) {
      const auto now = compiled->values_read.find(then.key());
      const Json value = now == compiled->values_read.end() ? Json() : now->second;
      if (nlohmann::json(value).dump() == nlohmann::json(then.value()).dump()) continue;
      stale.push_back({.code = Code::stale_plan,
                       .message = fmt::format("{} is {}, but {} was made for {}", then.key(),
                                              quote(value), path_, quote(then.value()))});
    }
    // A plan of the first release lists no steps, but names the first if it has any.
    const bool had_none =
        document_.at("recipe").at("chain") == true && document_.at("options").at("from").is_null();
    const auto runs =
        document_.value("runs", had_none ? std::vector<std::string>() : compiled->steps);
    if (runs != compiled->steps) {
      const auto text = [](const std::vector<std::string>& steps) {
        return steps.empty() ? "no step" : list_text(steps);
      };
      stale.push_back(
          {.code = Code::stale_plan,
           .message = fmt::format("the source needs {}, but {} was made for one that needs {}",
                                  text(compiled->steps), path_, text(runs))});
    }
    if (stale.empty()) stale = differences("the result", results_in(report), "tensors");
    for (Diagnostic& each : stale) each.help = "review and save the plan again, for this source";
    report.diagnostics.insert(report.diagnostics.end(), stale.begin(), stale.end());
  });
}

}  // namespace regraft
