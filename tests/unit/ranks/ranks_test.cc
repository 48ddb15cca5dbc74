#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <random>

#include "engine/core/errors.h"
#include "engine/ranks/launch.h"
#include "engine/ranks/shards.h"
#include "engine/ranks/store_watcher.h"

namespace regraft {
namespace {

std::optional<Launch> launch_with(const std::map<std::string, std::string>& variables) {
  return find_launch([&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

struct StoreContent {
  std::mutex mutex;
  std::map<std::string, std::string> values;
  std::atomic<int> reads = 0;
};

class MapStore : public Store {
 public:
  explicit MapStore(StoreContent& content) : content_(content) {}
  void set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(content_.mutex);
    content_.values[key] = value;
  }
  std::string get(const std::string& key) override {
    const std::scoped_lock lock(content_.mutex);
    ++content_.reads;
    return content_.values[key];
  }

 private:
  StoreContent& content_;
};

}  // namespace

TEST_CASE("torchrun's variables come before those of the srun around it") {
  const Launch launch = launch_with({{"RANK", "9"},
                                     {"WORLD_SIZE", "16"},
                                     {"LOCAL_RANK", "1"},
                                     {"MASTER_ADDR", "head"},
                                     {"MASTER_PORT", "1234"},
                                     {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                                     {"SLURM_PROCID", "1"},
                                     {"SLURM_NTASKS", "2"},
                                     {"SLURM_LOCALID", "0"}})
                            .value();
  CHECK(std::tuple(launch.rank, launch.size, launch.local_rank) == std::tuple(9, 16, 1));
  CHECK(launch.host == "head");
  CHECK(launch.port == 1234);
  CHECK(launch.launcher_hosts_store);
}

TEST_CASE("srun's ranks meet on the step's first node, at a port of the job's own") {
  const auto launch = [](const char* nodes, const char* job) {
    return launch_with({{"SLURM_PROCID", "3"},
                        {"SLURM_STEP_NUM_TASKS", "4"},
                        {"SLURM_NTASKS", "64"},
                        {"SLURM_LOCALID", "1"},
                        {"SLURM_STEP_NODELIST", nodes},
                        {"SLURM_JOB_ID", job}})
        .value();
  };
  CHECK(launch("gpu[07-09,12]-ib,cpu3", "1").host == "gpu07-ib");
  CHECK(launch("r[1-2]n[3,5]", "1").host == "r1n3");
  CHECK(launch("a,b[1-2]", "1").host == "a");
  CHECK(launch("a", "1").size == 4);
  CHECK(launch("a", "1").local_rank == 1);
  CHECK(launch("a", "1").port != launch("a", "2").port);
}

TEST_CASE("steps of one Slurm job have their own ports, but mpirun's ranks share one") {
  const auto port = [](const char* step, const char* tasks) {
    return launch_with({{"PMI_RANK", "1"},
                        {"PMI_SIZE", "4"},
                        {"MASTER_ADDR", "a"},
                        {"SLURM_PROCID", "1"},
                        {"SLURM_STEP_NUM_TASKS", tasks},
                        {"SLURM_JOB_ID", "7"},
                        {"SLURM_STEP_ID", step}})
        .value()
        .port;
  };
  CHECK(port("0", "4") != port("1", "4"));
  CHECK(port("", "") == port("1", "2"));
}

TEST_CASE("a host file hides which node has rank 0") {
  const auto launch = [](const char* nodes) {
    return launch_with({{"SLURM_PROCID", "1"},
                        {"SLURM_STEP_NUM_TASKS", "2"},
                        {"SLURM_DISTRIBUTION", "arbitrary"},
                        {"SLURM_STEP_NODELIST", nodes}});
  };
  CHECK(launch("n1").value().host == "n1");
  CHECK_THROWS_WITH_AS(launch("n[1-2]"), "the ranks cannot find each other: MASTER_ADDR is not set",
                       BadInput);
}

TEST_CASE("a batch script does not wait for tasks that nobody starts") {
  const auto launch = [](const char* tasks, const char* step_tasks) {
    return launch_with({{"ENVIRONMENT", "BATCH"},
                        {"MASTER_ADDR", "a"},
                        {"SLURM_PROCID", "0"},
                        {"SLURM_NTASKS", tasks},
                        {"SLURM_STEP_NUM_TASKS", step_tasks}});
  };
  CHECK_THROWS_WITH_AS(launch("4", ""), "the job has 4 tasks, but sbatch has started only this one",
                       BadInput);
  CHECK(launch("4", "4").value().size == 4);
  CHECK(launch("1", "").value().size == 1);
}

TEST_CASE("mpirun needs an address only across machines") {
  const auto launch = [](const char* local_size) {
    return launch_with({{"OMPI_COMM_WORLD_RANK", "1"},
                        {"OMPI_COMM_WORLD_SIZE", "4"},
                        {"OMPI_COMM_WORLD_LOCAL_SIZE", local_size}});
  };
  CHECK(launch("4").value().host == "127.0.0.1");
  CHECK_THROWS_WITH_AS(launch("2"), "the ranks cannot find each other: MASTER_ADDR is not set",
                       BadInput);
}

TEST_CASE("variables that make no sense are refused") {
  CHECK_FALSE(launch_with({{"RANK", "0"}}));
  CHECK_THROWS_WITH_AS(launch_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}),
                       "RANK is '2', but must be a number from 0 to 1", BadInput);
  CHECK_THROWS_AS(launch_with({{"RANK", "0"}, {"WORLD_SIZE", "2x"}}), BadInput);
}

TEST_CASE("each wanted file is in one share, and shares differ by at most the largest") {
  std::mt19937 random(1);
  for (int ranks = 1; ranks < 40; ++ranks) {
    std::vector<FileLayout> files(60);
    std::vector<size_t> wanted;
    for (size_t i = 0; i < files.size(); ++i) {
      files[i].size_bytes = static_cast<int64_t>(random() % 1000);
      if (random() % 4 != 0) wanted.push_back(i);
    }
    std::vector<size_t> given;
    std::vector<int64_t> loads_bytes(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const size_t file : shards_for_rank(rank, ranks, files, wanted)) {
        given.push_back(file);
        loads_bytes[rank] += files[file].size_bytes;
      }
    }
    std::ranges::sort(given);
    CHECK((given == wanted));
    CHECK(std::ranges::max(loads_bytes) - std::ranges::min(loads_bytes) < 1000);
  }
}

TEST_CASE("a store watcher passes on changes, but not what an earlier attempt left") {
  StoreContent content;
  MapStore(content).set("peer", "stale");
  const auto let_it_read = [&] {
    for (const int wanted = content.reads + 3; content.reads < wanted;) std::this_thread::yield();
  };
  {
    StoreWatcher watcher([&] { return std::make_unique<MapStore>(content); }, "own", {"peer"},
                         std::chrono::milliseconds(1));
    let_it_read();
    CHECK(watcher.take_updates().empty());
    MapStore(content).set("peer", "live");
    let_it_read();
    const std::vector<StoreWatcher::Update> updates = watcher.take_updates();
    REQUIRE(updates.size() == 1);
    CHECK(updates[0].value == "live");
    watcher.send("last word");
  }
  CHECK(content.values["own"] == "last word");
}

}  // namespace regraft
