#pragma once

#include <hdf5.h>

#include <stdexcept>
#include <string>

namespace regraft::lister {

// Passes on the result of a call to libhdf5, or throws the innermost cause of its failure.
template <class Result>
Result checked(Result result) {
  if (result >= 0) return result;
  std::string cause = "a call failed";
  const auto keep = [](unsigned, const H5E_error2_t* error, void* out) {
    if (error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep, &cause);
  throw std::runtime_error(cause);
}

// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

}  // namespace regraft::lister
