#pragma once

#include <memory>

#include "engine/storage/storage.h"

namespace regraft::hdf5 {

// A file whose bytes are made from those of another.
class DerivedFile : public InputFile {
 public:
  DerivedFile(std::shared_ptr<InputFile> inner, int64_t size_bytes)
      : InputFile(inner->path()), inner_(std::move(inner)), size_bytes_(size_bytes) {}

  int64_t size_bytes() const override { return size_bytes_; }
  bool is_remote() const override { return inner_->is_remote(); }
  Version version() const override { return inner_->version(); }
  void check_unchanged() const override { inner_->check_unchanged(); }

 protected:
  const std::shared_ptr<InputFile>& inner() const { return inner_; }

 private:
  std::shared_ptr<InputFile> inner_;
  int64_t size_bytes_;
};

}  // namespace regraft::hdf5
