// A model on the Hugging Face hub, at one commit.

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/json.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/storage/remote/remote_file.h"

namespace regraft {
namespace {

bool is_switched_on(const char* variable) {
  const std::string value = lower_case(environment_variable(variable));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Path with_home(const std::string& path) {
  return path.starts_with("~/") ? environment_variable("HOME") + path.substr(1) : path;
}

Path hub_home() {
  return with_home(
      first_variable({"HF_HOME"}, first_variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
}

std::string first_word(const std::string& text) {
  const size_t start = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  return text.substr(start, text.find_first_of(" \t\r\n", start) - start);
}

std::string hub_token() {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  const std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const Location file = with_home(first_variable({"HF_TOKEN_PATH"}, hub_home() / "token"));
  return first_word(token.empty() && file.is_file() ? read_text_file(file)->text : token);
}

bool is_commit(const std::string& text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// A file of the hub's cache, under the name that it has on the hub.
class CachedHubFile : public InputFile {
 public:
  CachedHubFile(Location location, std::shared_ptr<InputFile> file, std::string version)
      : InputFile(std::move(location)), file_(std::move(file)), version_(std::move(version)) {}

  int64_t size_bytes() const override { return file_->size_bytes(); }
  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    file_->read(offset_bytes, out);
  }
  Version version() const override { return {version_, version_}; }
  void check_unchanged() const override { file_->check_unchanged(); }

 private:
  std::shared_ptr<InputFile> file_;
  std::string version_;
};

class HubStorage : public ReadOnlyStorage {
 public:
  HubStorage(std::string repository, std::string revision)
      : repository_(std::move(repository)), revision_(std::move(revision)) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
  }

  std::string url_of(const Path& path) const override {
    return fmt::format("hf://{}{}{}{}{}", repository_, revision_.empty() ? "" : "@", revision_,
                       path.empty() ? "" : "/", path.string());
  }
  std::string revision() const override { return snapshot().commit; }

  FileStatus status(const Path& path) const override {
    const std::string key = key_of_path(path);
    if (is_offline_ && in_cache(key).status().kind != FileStatus::Kind::absent)
      return {in_cache(key).status().kind};
    const auto& files = snapshot().files;
    if (files.contains(key))
      return {is_offline_ ? FileStatus::Kind::other : FileStatus::Kind::file};
    const auto next = files.lower_bound(key + "/");
    const bool is_folder =
        key.empty() || (next != files.end() && next->first.starts_with(key + "/"));
    return {is_folder ? FileStatus::Kind::folder : FileStatus::Kind::absent};
  }

  std::vector<FolderItem> list(const Path& folder) const override {
    const std::string key = key_of_path(folder);
    std::set<std::string> names;
    const std::string prefix = key.empty() ? "" : key + "/";
    const auto& files = snapshot().files;
    for (auto file = files.lower_bound(prefix);
         file != files.end() && file->first.starts_with(prefix); ++file)
      names.insert(split(file->first.substr(prefix.size()), '/').front());
    if (is_offline_)
      std::ranges::move(in_cache(key).list_names(), std::inserter(names, names.end()));
    std::vector<FolderItem> items;
    items.reserve(names.size());
    for (const std::string& name : names) items.push_back({name, status(prefix + name)});
    return items;
  }

  std::shared_ptr<InputFile> open(const Location& location) override {
    const std::string key = key_of_path(location.path());
    if (!location.is_file()) {
      if (is_offline_) fail_offline(location.string());
      throw BadInput(location.string() +
                         (location.is_folder() ? " is a folder, not a file" : " does not exist"),
                     "check the path");
    }
    const std::string version = snapshot().commit + key;
    const std::shared_ptr<RemoteObject> object = is_offline_ ? nullptr : snapshot().files.at(key);
    if (const Location cached = in_cache(key); cached.is_file()) {
      std::shared_ptr<InputFile> file = cached.open();
      if (!object || file->size_bytes() == object->size_bytes)
        return std::make_shared<CachedHubFile>(location, std::move(file), version);
    }
    return remote_file(location, object);
  }

 private:
  struct Snapshot {
    std::string commit;
    std::map<std::string, std::shared_ptr<RemoteObject>> files{};  // Null when offline.
  };

  std::string branch() const { return revision_.empty() ? "main" : revision_; }

  Location cache_folder() const {
    const std::vector<std::string> parts = split(repository_, '/');
    return with_home(
               first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub")) /
           fmt::format("models--{}--{}", parts.front(), parts.back());
  }
  Location in_cache(const std::string& key) const {
    return cache_folder() / "snapshots" / snapshot().commit / key;
  }

  [[noreturn]] static void fail_offline(const std::string& subject) {
    throw BadInput(subject + " is not in the hub's cache, and HF_HUB_OFFLINE is set",
                   "unset it, or download the model first");
  }

  const Snapshot& snapshot() const {
    const std::scoped_lock lock(mutex_);
    if (snapshot_) return *snapshot_;
    if (const std::vector<std::string> parts = split(repository_, '/');
        parts.size() != 2 || parts[0].empty() || !stays_inside(repository_))
      throw BadInput(url_of({}) + " names no model",
                     "write hf://OWNER/NAME, as in hf://openai-community/gpt2");
    if (!is_offline_) return snapshot_.emplace(fetch_snapshot());
    const Location ref = cache_folder() / "refs" / branch();
    const std::string commit = ref.is_file() ? first_word(read_text_file(ref)->text) : revision_;
    if (!is_commit(commit) || !(cache_folder() / "snapshots" / commit).is_folder())
      fail_offline(url_of({}));
    Snapshot found{commit};
    // huggingface_hub keeps the commit's list of files, which tells what was not downloaded.
    if (const Location tree = cache_folder() / "trees" / (commit + ".json"); tree.is_file()) {
      const Json listing = parse_json(read_text_file(tree)->text, tree.string());
      const Json files = listing.contains("files") ? listing["files"] : Json::object();
      for (const auto& file : files.items()) {
        if (stays_inside(file.key())) found.files[file.key()] = nullptr;
      }
    }
    return snapshot_.emplace(std::move(found));
  }

  HttpRequest request_for(HttpRequest request, const std::string& url) const {
    request.url = url;
    request.token = token_;
    request.token_origin = origin_of(endpoint_);
    return request;
  }

  HttpReply checked(HttpReply reply, const std::string& subject) const {
    if (reply.ok()) return reply;
    const std::string code = reply.header("x-error-code");
    const char* log_in = "log in with `hf auth login`, or set HF_TOKEN";
    if (code == "GatedRepo")
      throw BadInput(url_of({}) + " is a gated model, which you may not read",
                     fmt::format("ask for access on its page, and {}", log_in));
    if (code == "RevisionNotFound")
      throw BadInput(
          fmt::format("{} does not exist: the model has no revision {}", subject, branch()),
          "check the branch, tag or commit");
    if (code == "EntryNotFound") throw BadInput(subject + " does not exist", "check the path");
    if (reply.status == 401 || reply.status == 404)
      throw BadInput(subject + " does not exist, or is private",
                     fmt::format("check the name; for a private model, {}", log_in));
    throw BadInput(fmt::format("{} may not be read (status {})", subject, reply.status),
                   reply.header("x-error-message"));
  }

  Snapshot fetch_snapshot() const {
    const std::string subject = url_of({});
    const std::string name = url_escaped(repository_, "/");
    const auto ask = [&](const std::string& url) {
      return checked(client_.send(request_for({subject}, url)), subject);
    };
    const auto fail_garbled = [&] {
      throw BadInput(
          fmt::format("{}: {} does not answer as the hub does", subject, origin_of(endpoint_)),
          "check HF_ENDPOINT");
    };
    token_ = hub_token();
    const std::string api = fmt::format("{}/api/models/{}", endpoint_, name);
    Snapshot found;
    try {
      found.commit = Json::parse(ask(api + "/revision/" + url_escaped(branch(), "%")).body)
                         .at("sha")
                         .get<std::string>();
      if (!is_commit(found.commit)) fail_garbled();
      std::set<std::string> pages;
      for (std::string page = api + "/tree/" + found.commit + "?recursive=true"; !page.empty();) {
        if (!pages.insert(page).second) fail_garbled();
        const HttpReply reply = ask(page);
        for (const Json& entry : Json::parse(reply.body)) {
          const auto path = entry.at("path").get<std::string>();
          if (entry.at("type") != "file" || !stays_inside(path)) continue;
          RemoteObject& object = *(found.files[path] = std::make_shared<RemoteObject>());
          object.size_bytes = entry.at("size").get<int64_t>();
          object.version = found.commit + path;
          object.get = [this, link = std::make_shared<SignedLink>(),
                        url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, name, found.commit,
                                          url_escaped(path, "/"))](const HttpRequest& request) {
            return checked(link->get(client_, request_for(request, url)), request.subject);
          };
        }
        const std::string link = reply.header("link");
        const size_t end = link.find(R"(>; rel="next")");
        const size_t start = link.rfind('<', end) + 1;
        page = end == std::string::npos ? "" : link.substr(start, end - start);
      }
    } catch (const Json::exception&) {
      fail_garbled();
    }
    return found;
  }

  std::string repository_;
  std::string revision_;
  std::string endpoint_ = first_variable({"HF_ENDPOINT"}, "https://huggingface.co");
  bool is_offline_ = is_switched_on("HF_HUB_OFFLINE") || is_switched_on("TRANSFORMERS_OFFLINE");
  mutable HttpClient client_;
  mutable std::mutex mutex_;
  mutable std::string token_;
  mutable std::optional<Snapshot> snapshot_;
};

}  // namespace

std::shared_ptr<Storage> hub_storage(const std::string& repository, const std::string& revision) {
  return std::make_shared<HubStorage>(repository, revision);
}

}  // namespace regraft
