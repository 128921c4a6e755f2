// How many threads there are by default, and how a run hands work to them.
#include "base/threads.hpp"

#include <omp.h>
#include <sys/wait.h>

#include <atomic>
#include <opmux/program.hpp>
#include <random>
#include <set>
#include <thread>

#include "base/cpu_quota.hpp"
#include "base/team.hpp"
#include "support.hpp"

namespace opmux::testing {
namespace {

using std::int64_t;
using Files = std::vector<std::pair<std::string, std::string>>;

/// The quota on a made-up machine. `groups` are the files under /sys.
std::optional<int> quota_with(const std::string& mounts, const std::string& own,
                              const Files& groups) {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, const std::string& content) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name, content);
  };
  write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda rw\n" + mounts);
  write("proc/self/cgroup", own);
  for (const auto& [name, content] : groups) write("sys/" + name, content + "\n");
  return cpu_quota(root.path().string());
}

constexpr const char* kUnified = "30 22 0:26 / /sys/v2 rw shared:4 - cgroup2 cgroup2 rw\n";

TEST(Quota, IsRoundedUp) {
  const auto of = [](const char* limit) {
    return quota_with(kUnified, "0::/\n", {{"v2/cpu.max", limit}});
  };
  EXPECT_EQ(of("400000 100000"), 4);
  EXPECT_EQ(of("150000 100000"), 2);
  EXPECT_EQ(of("1000 100000"), 1);
  EXPECT_EQ(of("150000 50000"), 3);
  for (const char* none : {"max 100000", "", "100000", "100000 0", "many", "99999999999999 1"})
    EXPECT_EQ(of(none), std::nullopt) << none;
}

TEST(Quota, IsTheTightestOfAGroupAndItsAncestors) {
  const Files groups{{"v2/pod/cpu.max", "300000 100000"},
                     {"v2/pod/wide/cpu.max", "800000 100000"},
                     {"v2/pod/narrow/cpu.max", "200000 100000"},
                     {"v2/other/cpu.max", "100000 100000"}};
  EXPECT_EQ(quota_with(kUnified, "0::/pod/wide\n", groups), 3);
  EXPECT_EQ(quota_with(kUnified, "0::/pod/narrow/a:b\n", groups), 2);
  EXPECT_EQ(quota_with(kUnified, "0::/\n", groups), std::nullopt);
  EXPECT_EQ(quota_with(kUnified, "0::/../v2/pod\n", groups), std::nullopt);
}

TEST(Quota, IsFoundInTheContainersPartOfAVersion1Hierarchy) {
  const std::string mounts =
      text(kUnified, "31 22 0:27 /docker/abc /sys/set rw - cgroup cgroup rw,cpuset\n",
           "32 22 0:28 /docker/abc /sys/c\\040pu rw - cgroup cgroup rw,cpu,cpuacct\n");
  const auto in = [&](const char* group, const char* outer) {
    return quota_with(mounts, text("5:cpuset:/docker/abc\n4:cpu,cpuacct:", group, "\n0::/\n"),
                      {{"set/cpu.cfs_quota_us", "100000"},
                       {"set/cpu.cfs_period_us", "100000"},
                       {"c pu/cpu.cfs_quota_us", outer},
                       {"c pu/cpu.cfs_period_us", "100000"},
                       {"c pu/job/cpu.cfs_quota_us", "250000"},
                       {"c pu/job/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(in("/docker/abc", "600000"), 6);
  EXPECT_EQ(in("/docker/abc", "-1"), std::nullopt);
  EXPECT_EQ(in("/docker/abc/job", "-1"), 3);
  EXPECT_EQ(in("/docker/abcdef", "600000"), std::nullopt);
}

TEST(Quota, IsAbsentWhereTheFilesAreMissingOrGarbled) {
  EXPECT_EQ(cpu_quota(TemporaryFolder().path().string()), std::nullopt);
  EXPECT_EQ(quota_with(kUnified, "", {{"v2/cpu.max", "1 1"}}), std::nullopt);
  EXPECT_EQ(quota_with(" - cgroup2\n1 2 3 \\x / - cgroup2 a b\n", "0::pod\n", {}), std::nullopt);
}

/// For each item, the start of the range that held it, plus 1, summed over its visits.
std::vector<int64_t> ranges_of(int threads, int64_t count, int64_t grain) {
  std::vector<int64_t> starts(static_cast<size_t>(count));
  parallel_for(threads, count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) starts[static_cast<size_t>(i)] += begin + 1;
  });
  return starts;
}

/// The threads that run `count` ranges, each of which waits until all have started.
std::set<pid_t> threads_that_meet(int threads, int count) {
  std::atomic<int> arrived{0};
  std::vector<pid_t> ids(static_cast<size_t>(count));
  parallel_for(threads, count, 1, [&](int64_t begin, int64_t /*end*/) {
    ids[static_cast<size_t>(begin)] = gettid();
    for (++arrived; arrived < count;) std::this_thread::yield();
  });
  return {ids.begin(), ids.end()};
}

/// Whether the thread goes to sleep within ten seconds.
bool falls_asleep(pid_t id) {
  for (int i = 0; i < 10000; ++i) {
    if (content_of(text("/proc/self/task/", id, "/stat")).find(") S ") != std::string::npos)
      return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

TEST(Teams, RunTheSameRangesWhileOtherThreadsTakeCores) {
  std::vector<std::vector<int64_t>> expected(40);
  for (size_t count = 0; count < expected.size(); ++count)
    expected[count] = ranges_of(5, static_cast<int64_t>(count), 3);
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (unsigned seed = 0; seed < 3; ++seed) {
    callers.emplace_back([&, seed] {
      std::mt19937 random(seed);
      Team team;
      for (int run = 0; run < 20; ++run) {
        const TeamScope scope(&team);
        for (int node = 0; node < 200; ++node) {
          const size_t count = random() % expected.size();
          ASSERT_EQ(ranges_of(5, static_cast<int64_t>(count), 3), expected[count]);
        }
      }
    });
  }
}

TEST(Teams, SleepInALongWaitAndAfterTheRun) {
  const pid_t leader = gettid();
  std::set<pid_t> workers;
  {
    Team team;
    const TeamScope scope(&team);
    workers = threads_that_meet(3, 3);
    ASSERT_EQ(workers.size(), 3);
    for (const pid_t id : workers) EXPECT_TRUE(id == leader || falls_asleep(id));
    EXPECT_EQ(threads_that_meet(3, 3), workers);
    std::atomic<bool> has_started{false};
    parallel_for(3, 2, 1, [&](int64_t begin, int64_t /*end*/) {
      if (begin == 1) has_started = true;
      while (!has_started) std::this_thread::yield();
      EXPECT_TRUE(begin == 0 || falls_asleep(leader));
    });
    EXPECT_TRUE(omp_in_parallel());
  }
  EXPECT_FALSE(omp_in_parallel());
  for (const pid_t id : workers) EXPECT_TRUE(id == leader || falls_asleep(id));
}

TEST(Teams, RunANestedLoopAsOneRange) {
  Team team;
  const TeamScope scope(&team);
  parallel_for(2, 2, 1, [](int64_t /*begin*/, int64_t /*end*/) {
    EXPECT_THAT(ranges_of(2, 2, 1), ElementsAre(1, 1));
  });
}

TEST(Teams, GoOnInBothProcessesAfterAFork) {
  Team team;
  const TeamScope scope(&team);
  ASSERT_EQ(threads_that_meet(2, 2).size(), 2);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const size_t threads = threads_that_meet(2, 2).size();
    team.dismiss();
    _exit(threads == 2 ? 0 : 1);
  }
  EXPECT_EQ(threads_that_meet(2, 2).size(), 2);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Regions, KeepTheThreadsThatASmallLoopLeavesOut) {
  const std::set<pid_t> all = threads_that_meet(4, 4);
  EXPECT_EQ(threads_that_meet(4, 2).size(), 2);
  EXPECT_EQ(threads_that_meet(4, 4), all);
}

TEST(Runs, GiveAPluginsOwnOpenMpAllThreads) {
  for (const auto& [options, threads] : {std::pair{"", 2.0}, {"host_threads = true", 1.0}}) {
    const Runtime rt = runtime_from(text("threads = 2\n[plugins.own_openmp.options]\n", options),
                                    options_for({}, {test_plugin("own_openmp")}));
    const Program program(rt, OPMUX_EXAMPLE_MODEL);
    // The first run is recorded, and the second replayed.
    for (int run = 0; run < 2; ++run) {
      EXPECT_EQ(program.run({kFloat32.ones({4, 1, 24, 24})})[0].tensor().at(0), threads);
      EXPECT_FALSE(omp_in_parallel());
    }
  }
}

TEST(Runs, KeepTheirThreadsUntilTheyAreInterrupted) {
  const Program program(runtime_from("threads = 2", options_for({"portable"})),
                        OPMUX_EXAMPLE_MODEL);
  const Watcher watcher{.should_stop = [] { return omp_in_parallel() != 0; }};
  EXPECT_THROW(program.run({kFloat32.ones({4, 1, 24, 24})}, {}, watcher), Error);
  EXPECT_FALSE(omp_in_parallel());
}

}  // namespace
}  // namespace opmux::testing
