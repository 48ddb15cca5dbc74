#pragma once

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/json.h"

namespace regraft {

// A pipeline is a folder with this file, which lists its components, and a folder for each.
inline constexpr const char* kPipelineIndexFile = "model_index.json";
inline constexpr const char* kPipelineFormat = "diffusers";
inline constexpr const char* kDiffusersStem = "diffusion_pytorch_model";
// What recipes call the index, beside the components' configs.
inline constexpr const char* kPipelineIndexKey = "model_index";
// A component's key of Checkpoint::format_details: the part of the pipeline's stamp that it lacks.
inline constexpr const char* kStampLackedDetail = "stamp-lacked";

// Those that the index lists with a class.
std::vector<std::string> listed_components(const Json& index);
// "unet" for "unet/conv_in.weight". Empty for a name with no component.
std::string component_of(std::string_view name);

// The side file of each of a pipeline's configs, by what recipes call it: "unet", "model_index".
// Of any other checkpoint, just config.json, by the empty name.
std::map<std::string, std::string> config_files(const Checkpoint& checkpoint,
                                                std::string_view format);
// What recipes see as `config`: config.json or, for a pipeline, a table of all its configs.
std::optional<Json> model_config(const Checkpoint& checkpoint);

// A component's side files, metadata and format details, under the names that they have in its own
// folder. It has no tensors.
Checkpoint component_files(const Checkpoint& pipeline, const std::string& component);
// Gives the pipeline these in the place of those that the component had.
void put_component_files(Checkpoint& pipeline, const std::string& component, const Checkpoint& own);

// The tokenizer or the like that feeds a component: "tokenizer_2" for
// "text_encoder_2".
std::optional<std::string> preprocessor_of(const std::string& component);

}  // namespace regraft
