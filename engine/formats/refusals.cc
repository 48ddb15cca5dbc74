#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {
namespace {

struct Refusal {
  size_t offset_bytes;
  std::string_view signature;  // In lower case.
  std::string_view kind;
  std::string_view help;
};

constexpr std::string_view kUnpackHelp = "unpack it, and name the checkpoint inside";
constexpr std::string_view kDownloadHelp =
    "the download gave an error or a login page; fetch the file by its raw link";
constexpr std::string_view kConvertHelp =
    "load it with its own library, and save the weights as safetensors or npz";

constexpr Refusal kSignatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself", "run `git lfs pull`"},
    {0, "/annex/objects/", "a git-annex pointer, not the file itself", "run `git annex get`"},
    {0, "<!doctype", "an HTML page, not a checkpoint", kDownloadHelp},
    {0, "<html", "an HTML page, not a checkpoint", kDownloadHelp},
    {0, "<head", "an HTML page, not a checkpoint", kDownloadHelp},
    {0, "<!--", "an HTML page, not a checkpoint", kDownloadHelp},
    {0, "<?xml", "an XML page, not a checkpoint", kDownloadHelp},
    {0, "{\"error\"", "a server's error message, not a checkpoint", kDownloadHelp},
    {4, "tfl3", "a TensorFlow Lite model, which cannot be read", kConvertHelp},
    {0, "7z\xbc\xaf", "a 7z archive", kUnpackHelp},
    {0, "rar!", "a RAR archive", kUnpackHelp},
};

[[noreturn]] void refuse_as(const Probe& probe, std::string_view kind, std::string_view help) {
  throw BadInput(fmt::format("{} is {}", probe.path.string(), kind), std::string(help));
}

// Such a checkpoint has no .metadata, but __0.metadata, __1.metadata and so on.
void refuse_if_rank_metadata(const Location& shown, const std::string& name) {
  if (!name.starts_with("__") || !name.ends_with(".metadata")) return;
  throw BadInput(
      fmt::format("{} was saved with use_collectives=False, which cannot be read", shown.string()),
      "load it with dcp.load on as many ranks, and save it with use_collectives=True");
}

[[noreturn]] void refuse_folder(const Location& folder) {
  std::vector<std::string> names = folder.list_names();
  for (const std::string& name : names) refuse_if_rank_metadata(folder, name);
  if ((folder / "_CHECKPOINT_METADATA").exists() || (folder / "_METADATA").exists()) {
    throw BadInput(folder.string() + " is an Orbax checkpoint, which only its own library reads",
                   "restore it with Orbax, and give the tree to regraft.migrate in Python");
  }
  const bool is_pipeline = std::ranges::count(names, "model_index.json") > 0;
  const bool has_chunks =
      std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".distcp"); });
  if (has_chunks) fail_cut_off(folder, "it has .distcp files and no .metadata");
  std::erase_if(names, [&](const std::string& name) {
    if ((folder / name).is_folder()) return name.starts_with('.');
    return is_pipeline || !(has_checkpoint_ending(name) || name.ends_with("checkpoint") ||
                            name.ends_with(".gguf"));
  });
  throw BadInput(
      fmt::format("{} is {}", folder.string(),
                  is_pipeline
                      ? "a diffusers pipeline, and none of the components that it lists has weights"
                      : "a folder with no Hugging Face, TensorFlow or distributed checkpoint"),
      names.empty()
          ? "check the path, and that the download or the save finished"
          : "name a file or folder in it, or set source.find; it has " + list_text(names));
}

const Refusal* refusal_by_signature(const Probe& probe) {
  const std::string head = lower_case(probe.head);
  const size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  for (const Refusal& refusal : kSignatures) {
    const size_t offset = refusal.offset_bytes == 0 ? first : refusal.offset_bytes;
    if (offset < head.size() &&
        head.compare(offset, refusal.signature.size(), refusal.signature) == 0) {
      return &refusal;
    }
  }
  return nullptr;
}

}  // namespace

bool is_refused_kind(const Probe& probe) { return refusal_by_signature(probe) != nullptr; }

void refuse(const Probe& probe) {
  if (probe.is_folder) refuse_folder(probe.path);
  if (!probe.file && !probe.path.is_remote() &&
      probe.path.path().string().find("://") != std::string::npos) {
    refuse_as(probe, "a URL that is not read from here",
              "hf:// and s3:// are read anywhere, and http and https from the command line");
  }
  if (!probe.file) {
    probe.path.open();  // This throws with the system's reason, unless the file has just appeared.
    refuse_as(probe, "still being written", "try again once it is complete");
  }
  const std::string& head = probe.head;
  if (head.empty()) {
    refuse_as(probe, "empty", "its download, copy or save did not finish; fetch it again");
  }
  if (const Refusal* known = refusal_by_signature(probe))
    refuse_as(probe, known->kind, known->help);
  refuse_if_rank_metadata(probe.path, probe.path.filename());
  if (const auto kind = unreadable_format_name(probe.path.filename())) {
    refuse_as(probe, fmt::format("{}, which cannot be read", *kind), kConvertHelp);
  }
  if (head.size() < 16)
    fail_cut_off(probe.path, "it has only " + counted(std::ssize(head), "byte"));
  if (head.find_first_not_of('\0') == std::string::npos) {
    fail_cut_off(probe.path, "it starts with nothing but zeros");
  }
  if (lower_case(probe.path.extension()) == ".safetensors")
    fail_damaged(probe.path, "it does not start with a header's length and JSON");
  refuse_as(probe, "in no format that can be read",
            "expected a file of torch.save, safetensors, or another that docs/formats.md lists");
}

}  // namespace regraft
