// regraft-hdf5 lists an HDF5 file for the process that started it. It is a program of its own
// because libhdf5 crashes or hangs on some damaged files.
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "engine/backend/hdf5/calls.h"
#include "engine/backend/hdf5/datasets.h"

namespace regraft::lister {
namespace {

constexpr rlim_t kMaxMemoryBytes = rlim_t{256} << 20;

// A text or a list of them, of fixed or variable length. Empty for any other type.
std::vector<std::string> texts_of(hid_t attribute) {
  const Handle type(H5Aget_type(attribute));
  const size_t count = checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))));
  std::vector<std::string> texts;
  if (H5Tget_class(type) != H5T_STRING || count == 0) return texts;
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count);
    checked(H5Aread(attribute, type, static_cast<void*>(pointers.data())));
    for (char* text : pointers) {
      texts.emplace_back(text == nullptr ? "" : text);
      H5free_memory(text);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string bytes(count * width, '\0');
  checked(H5Aread(attribute, type, bytes.data()));
  for (size_t at = 0; at < bytes.size(); at += width)
    texts.emplace_back(&bytes[at], ::strnlen(&bytes[at], width));
  return texts;
}

// Only Keras's are read. It cuts a list that is too long for one into NAME0, NAME1 and so on.
Json attributes_of(hid_t object) {
  Json attributes = Json::object();
  for (const std::string name : {"name", "dtype", "layer_names", "weight_names"}) {
    const auto append = [&](const std::string& part) {
      if (checked(H5Aexists(object, part.c_str())) == 0) return false;
      Json& list = *attributes.emplace(name, Json::array()).first;
      for (const std::string& text : texts_of(Handle(H5Aopen(object, part.c_str(), H5P_DEFAULT))))
        list.push_back(text);
      return true;
    };
    if (append(name) || !name.ends_with("_names")) continue;
    for (int part = 0; append(name + std::to_string(part));) ++part;
  }
  return attributes;
}

struct Link {
  std::string name;
  H5L_type_t type;
  haddr_t address = 0;
};

std::vector<Link> links_of(hid_t group) {
  std::vector<Link> links;
  const auto keep = [](hid_t, const char* name, const H5L_info_t* info, void* out) {
    Link link{name, info->type};
    // From 1.12 on this is a token, which starts with the address.
    std::memcpy(&link.address, &info->u, sizeof link.address);
    static_cast<std::vector<Link>*>(out)->push_back(std::move(link));
    return 0;
  };
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, keep, &links));
  return links;
}

// Follows only hard links, and each to an object once. `path` is left at the object in hand.
void tell_objects(hid_t file, std::string& path) {
  std::set<haddr_t> seen;
  for (std::deque<std::string> waiting = {""}; !waiting.empty(); waiting.pop_front()) {
    path = waiting.front();
    const Handle object(H5Oopen(file, ("/" + path).c_str(), H5P_DEFAULT));
    Json message = {{"path", path}, {"attributes", attributes_of(object)}};
    if (H5Iget_type(object) == H5I_DATASET) tell_dataset(object, message);
    if (H5Iget_type(object) != H5I_GROUP) continue;
    message["group"] = true;
    tell(message);
    for (const Link& link : links_of(object)) {
      // Either would lead through links that were not examined.
      if (link.name == "." || link.name.find('/') != std::string::npos)
        throw std::runtime_error("it has a link with an impossible name");
      const std::string inner = path.empty() ? link.name : path + "/" + link.name;
      if (link.type != H5L_TYPE_HARD && link.type != H5L_TYPE_SOFT) {
        tell({{"path", inner}, {"outside", "an external link"}});
      } else if (link.type == H5L_TYPE_SOFT || !seen.insert(link.address).second) {
        tell({{"path", inner}, {"passed", "is another name for something in the file"}});
      } else {
        waiting.push_back(inner);
      }
    }
  }
}

void confine() {
  const rlimit memory{kMaxMemoryBytes, kMaxMemoryBytes};
  const rlimit none{0, 0};
  ::setrlimit(RLIMIT_DATA, &memory);
  ::setrlimit(RLIMIT_CORE, &none);
  std::signal(SIGPROF, SIG_DFL);
  // The parent reports a crash in its own words.
  if (std::freopen("/dev/null", "w", stderr) == nullptr) std::fclose(stderr);
  for (const char* name : {"HDF5_DRIVER", "HDF5_VOL_CONNECTOR"}) ::unsetenv(name);
  H5PLset_loading_state(0);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

}  // namespace
}  // namespace regraft::lister

int main() {
  using namespace regraft::lister;
  confine();
  std::string path;
  try {
    tell_objects(checked(open_served_file()), path);
    tell({{"done", true}});
  } catch (const std::exception& error) {
    tell({{"path", path}, {"error", error.what()}});
  }
  std::_Exit(0);
}
