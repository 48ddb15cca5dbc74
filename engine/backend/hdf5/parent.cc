#include "engine/backend/hdf5/parent.h"

#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <string>

namespace regraft::lister {
namespace {

constexpr int kChannel = STDIN_FILENO;
constexpr size_t kMaxReadBytes = size_t{1} << 20;
// Some damaged files send libhdf5 into a loop. This counts the processor's time, so that neither a
// slow disk nor a busy machine is taken for one.
constexpr int kSecondsForOneMessage = 10;

struct ServedFile {
  H5FD_t base{};  // libhdf5 knows only this first member.
  haddr_t size_bytes = 0;
  haddr_t allocated_bytes = 0;
};

// A driver's callbacks take no context, so `offset_read_by` passes this as the buffer.
haddr_t noted_offset = HADDR_UNDEF;

void ask(const Json& message, void* answer, size_t answer_bytes) {
  const std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  for (size_t done = 0; done < line.size();) {
    const ssize_t count = ::write(kChannel, line.data() + done, line.size() - done);
    if (count <= 0) ::_exit(1);
    done += count;
  }
  for (size_t done = 0; done < answer_bytes;) {
    const ssize_t count = ::read(kChannel, static_cast<char*>(answer) + done, answer_bytes - done);
    if (count <= 0) ::_exit(1);
    done += count;
  }
}

void restart_timer() {
  const itimerval timer{.it_interval = {}, .it_value = {kSecondsForOneMessage, 0}};
  ::setitimer(ITIMER_PROF, &timer, nullptr);
}

herr_t read_served(H5FD_t* file, H5FD_mem_t, hid_t, haddr_t offset, size_t size, void* buffer) {
  const haddr_t file_bytes = reinterpret_cast<ServedFile*>(file)->size_bytes;
  if (offset > file_bytes || size > file_bytes - offset) return -1;
  if (buffer == &noted_offset) {
    noted_offset = offset;
    return 0;
  }
  for (size_t done = 0; done < size; done += kMaxReadBytes) {
    const size_t count = std::min(kMaxReadBytes, size - done);
    ask({{"read", {offset + done, count}}}, static_cast<char*>(buffer) + done, count);
  }
  return 0;
}

ServedFile& served_file() {
  static ServedFile file;
  return file;
}

H5FD_class_t served_driver() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED;  // The first number that is free for private use.
#endif
  driver.name = "regraft";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = [](const char*, unsigned, hid_t, haddr_t) { return &served_file().base; };
  driver.close = [](H5FD_t*) { return 0; };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) { return served_file().size_bytes; };
  driver.get_eoa = [](const H5FD_t*, H5FD_mem_t) { return served_file().allocated_bytes; };
  driver.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) {
    served_file().allocated_bytes = end;
    return 0;
  };
  driver.read = read_served;
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
  return driver;
}

}  // namespace

void tell(const Json& message) {
  char taken = 0;
  ask(message, &taken, 1);
  restart_timer();
}

hid_t open_served_file() {
  haddr_t& size_bytes = served_file().size_bytes;
  for (char digit = 0; ::read(kChannel, &digit, 1) == 1 && digit != '\n';)
    size_bytes = (size_bytes * 10) + (digit - '0');
  tell({{"started", true}});
  const H5FD_class_t driver = served_driver();
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  if (H5Pset_driver(access, H5FDregister(&driver), nullptr) < 0) return -1;
  return H5Fopen("served", H5F_ACC_RDONLY, access);
}

haddr_t offset_read_by(const std::function<void(void*)>& read) {
  noted_offset = HADDR_UNDEF;
  read(&noted_offset);
  return noted_offset;
}

}  // namespace regraft::lister
