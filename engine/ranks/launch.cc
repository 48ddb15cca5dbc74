#include "engine/ranks/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// The innermost launcher comes first, since torchrun and mpirun inherit Slurm's variables.
constexpr std::array kLaunchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
    Launcher{"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", ""},
};
constexpr int kMaxRanks = 1 << 16;
constexpr int kTorchPort = 29500;

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  std::string text(const char* name) const {
    const char* value = environment_(name);
    return value == nullptr ? "" : value;
  }
  bool has(const char* name) const { return !text(name).empty(); }

  std::optional<int> number(const char* name, int min, int max) const {
    const std::string value = text(name);
    if (value.empty()) return std::nullopt;
    int number = 0;
    const char* end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, number);
    if (parsed.ec == std::errc() && parsed.ptr == end && number >= min && number <= max) {
      return number;
    }
    throw BadInput(
        fmt::format("{} is '{}', but must be a number from {} to {}", name, value, min, max),
        "correct it in the launcher's environment");
  }

 private:
  const Environment& environment_;
};

// For "gpu[07-09,12]-ib,cpu3", this returns "gpu07-ib".
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    while (at + 1 < list.size() && is_digit(list[at + 1])) host += list[++at];
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

// Other launchers use a Slurm step just for their daemons.
bool is_srun(const Variables& variables, const Launcher& launcher) {
  return variables.text("SLURM_PROCID") == variables.text(launcher.rank) &&
         variables.text("SLURM_STEP_NUM_TASKS") == variables.text(launcher.size);
}

// A batch script is one process, though it has the rank 0 and the size of the whole job.
bool is_batch_script(const Variables& variables, const Launcher& launcher) {
  return std::string_view(launcher.size) == "SLURM_NTASKS" &&
         variables.text("ENVIRONMENT") == "BATCH";
}

std::string store_host(const Variables& variables, const Launcher& launcher, int size) {
  if (variables.has("MASTER_ADDR")) return variables.text("MASTER_ADDR");
  if (variables.number(launcher.local_size, 1, kMaxRanks) == size) return "127.0.0.1";
  if (is_srun(variables, launcher) && variables.has("SLURM_STEP_NODELIST")) {
    const std::string nodes = variables.text("SLURM_STEP_NODELIST");
    std::string first = first_slurm_host(nodes);
    // The list is sorted, but a host file may put rank 0 on any of its nodes.
    if (first == nodes || !variables.text("SLURM_DISTRIBUTION").starts_with("arbitrary"))
      return first;
  }
  throw BadInput("the ranks cannot find each other: MASTER_ADDR is not set",
                 "set it, for every rank, to the name of the machine that runs rank 0");
}

// Slurm's jobs and steps may share a machine, so each gets its own port, below the ephemeral range.
int store_port(const Variables& variables, const Launcher& launcher) {
  if (const auto port = variables.number("MASTER_PORT", 1, UINT16_MAX)) return *port;
  const std::string job = variables.text("SLURM_JOB_ID");
  if (job.empty()) return kTorchPort;
  const int step =
      is_srun(variables, launcher) ? variables.number("SLURM_STEP_ID", 0, INT_MAX).value_or(0) : 0;
  return 20000 + static_cast<int>((hash_number(job, 0) + step) % 9000);
}

}  // namespace

std::optional<Launch> find_launch(const Environment& environment) {
  const Variables variables(environment);
  const auto* launcher = std::ranges::find_if(kLaunchers, [&](const Launcher& each) {
    return variables.has(each.rank) && variables.has(each.size);
  });
  if (launcher == kLaunchers.end()) return std::nullopt;
  Launch launch;
  launch.size = variables.number(launcher->size, 1, kMaxRanks).value_or(1);
  launch.rank = variables.number(launcher->rank, 0, launch.size - 1).value_or(0);
  // With srun, the rank may come from PMI, but the local rank comes only from Slurm.
  const char* local = variables.has(launcher->local_rank) ? launcher->local_rank : "SLURM_LOCALID";
  launch.local_rank = variables.number(local, 0, kMaxRanks).value_or(launch.rank);
  if (launch.size == 1) return launch;
  if (is_batch_script(variables, *launcher)) {
    throw BadInput(
        fmt::format("the job has {} tasks, but sbatch has started only this one", launch.size),
        "put `srun` before `migrate` in the batch script");
  }
  launch.host = store_host(variables, *launcher, launch.size);
  launch.port = static_cast<uint16_t>(store_port(variables, *launcher));
  launch.launcher_hosts_store = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return launch;
}

}  // namespace regraft
