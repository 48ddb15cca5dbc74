#include "engine/conventions/diffusers.h"

#include "engine/conventions/transformers.h"

namespace regraft {
namespace {

using NamedTexts = std::map<std::string, std::string>;

// A key of no component, such as the `format` of safetensors, holds for all.
NamedTexts texts_of_component(const NamedTexts& all, const std::string& component) {
  NamedTexts own;
  for (const auto& [key, text] : all) {
    if (component_of(key).empty()) own.emplace(key, text);
    if (component_of(key) == component) own[key.substr(component.size() + 1)] = text;
  }
  return own;
}

void put_texts_of_component(NamedTexts& all, const std::string& component, const NamedTexts& own) {
  const NamedTexts old = texts_of_component(all, component);
  const std::string prefix = component + "/";
  for (const auto& [key, text] : old) {
    if (!own.contains(key) && all.erase(prefix + key) == 0) all.erase(key);
  }
  for (const auto& [key, text] : own) {
    if (!old.contains(key) || old.at(key) != text) all[prefix + key] = text;
  }
}

}  // namespace

std::vector<std::string> listed_components(const Json& index) {
  std::vector<std::string> names;
  for (const auto& [name, value] : index.items()) {
    const bool has_class = value.is_array() && value.size() == 2 && value[0].is_string();
    const bool is_folder_name = stays_inside(name) && name.find('/') == std::string::npos;
    if (index.is_object() && has_class && is_folder_name && !name.starts_with('_'))
      names.push_back(name);
  }
  return names;
}

std::string component_of(std::string_view name) {
  const size_t slash = name.find('/');
  return slash == std::string_view::npos ? "" : std::string(name.substr(0, slash));
}

std::map<std::string, std::string> config_files(const Checkpoint& checkpoint,
                                                std::string_view format) {
  if (format != kPipelineFormat) return {{"", kConfigFile}};
  NamedTexts files;
  if (checkpoint.side_file(kPipelineIndexFile)) files[kPipelineIndexKey] = kPipelineIndexFile;
  for (const char* name : {kConfigFile, "scheduler_config.json", kPreprocessorConfigFile}) {
    for (const SideFile& file : checkpoint.side_files) {
      const std::string component = component_of(file.name);
      if (file.name == component + "/" + name) files.emplace(component, file.name);
    }
  }
  return files;
}

std::optional<Json> model_config(const Checkpoint& checkpoint) {
  if (checkpoint.format != kPipelineFormat) return read_config(checkpoint, kConfigFile);
  Json all = Json::object();
  for (const auto& [key, name] : config_files(checkpoint, kPipelineFormat))
    all[key] = read_config(checkpoint, name).value();
  return all;
}

Checkpoint component_files(const Checkpoint& pipeline, const std::string& component) {
  Checkpoint own{.path = pipeline.path,
                 .format = "huggingface",
                 .has_data = pipeline.has_data,
                 .metadata = texts_of_component(pipeline.metadata, component),
                 .format_details = texts_of_component(pipeline.format_details, component)};
  for (const SideFile& file : pipeline.side_files) {
    if (component_of(file.name) == component)
      own.side_files.emplace_back(file).name.erase(0, component.size() + 1);
  }
  return own;
}

void put_component_files(Checkpoint& pipeline, const std::string& component,
                         const Checkpoint& own) {
  std::erase_if(pipeline.side_files,
                [&](const SideFile& file) { return component_of(file.name) == component; });
  for (const SideFile& file : own.side_files)
    pipeline.side_files.emplace_back(file).name.insert(0, component + "/");
  put_texts_of_component(pipeline.metadata, component, own.metadata);
  put_texts_of_component(pipeline.format_details, component, own.format_details);
}

std::optional<std::string> preprocessor_of(const std::string& component) {
  constexpr std::string_view kEncoder = "text_encoder";
  if (component == "image_encoder") return "feature_extractor";
  const size_t at = component.find(kEncoder);
  if (at == std::string::npos) return std::nullopt;
  return std::string(component).replace(at, kEncoder.size(), "tokenizer");
}

}  // namespace regraft
