// Finding, rejecting and starting plugins, and the config that routes to them.
#include <algorithm>
#include <cstdlib>

#include "support.hpp"

namespace opmux::testing {
namespace {

namespace fs = std::filesystem;

/// Sets an environment variable until the test ends.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

PluginInfo plugin_named(const Runtime& runtime, const std::string& name) {
  const std::vector<PluginInfo> plugins = runtime.plugins();
  const auto found = std::ranges::find(plugins, name, &PluginInfo::name);
  sdk::require(found != plugins.end(), name, " was not found");
  return *found;
}

std::string chosen(const Runtime& runtime, const char* op, DType dtype = DType::Float32,
                   std::int64_t elements = 1) {
  return runtime.explain(op, dtype, elements).chosen;
}

TEST(Loader, RejectsEachBadFileWithItsReasonAndLoadsTheRest) {
  const TemporaryFolder folder;
  for (const char* name :
       {"naive", "naive_twin", "next_major", "next_minor", "no_entry", "unresolved", "bad_name"}) {
    fs::copy_file(test_plugin(name), folder.path() / text(name, ".so"));
  }
  folder.write("text.so", "not a library\n");
  const ScopedVariable path("OPMUX_PLUGIN_PATH", ":" + folder.path().string() + ":");
  const Runtime runtime(options_for({}));
  for (const auto& [file, reason] :
       std::vector<std::pair<std::string, std::string>>{{"text.so", "not a shared library"},
                                                        {"no_entry.so", "no entry point"},
                                                        {"next_major.so", "ABI version 2."},
                                                        {"unresolved.so", "defined_nowhere"},
                                                        {"bad_name.so", "its name must"},
                                                        {"naive_twin.so", "same name"}}) {
    const std::vector<PluginInfo> plugins = runtime.plugins();
    const auto found =
        std::ranges::find(plugins, fs::canonical(folder.path() / file).string(), &PluginInfo::path);
    ASSERT_NE(found, plugins.end()) << file;
    EXPECT_EQ(found->status, PluginStatus::Rejected);
    EXPECT_THAT(found->reason, HasSubstr(reason));
  }
  for (const char* name : {"naive", "next_minor", "portable", "simd", "onednn"}) {
    EXPECT_EQ(plugin_named(runtime, name).status, PluginStatus::Loaded) << name;
  }
}

TEST(Loader, RejectsALibraryThatIsCutAnywhere) {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "cut.so";
  const auto size = fs::file_size(test_plugin("naive"));
  for (const auto kept :
       {size - 1, size - 100, size / 2, size / 5, decltype(size){64}, decltype(size){5}}) {
    fs::copy_file(test_plugin("naive"), file, fs::copy_options::overwrite_existing);
    fs::resize_file(file, kept);
    EXPECT_THAT([&] { Runtime(options_for({}, {file})); }, FailsWith("cut.so", "truncated"))
        << kept;
  }
}

TEST(Loader, NeverSearchesTheCurrentFolder) {
  const fs::path before = fs::current_path();
  fs::current_path(OPMUX_TEST_PLUGINS);
  const ScopedVariable path("OPMUX_PLUGIN_PATH", "::");
  EXPECT_EQ(std::ranges::count(Runtime(options_for({})).plugins(), "naive", &PluginInfo::name), 0);
  EXPECT_EQ(chosen(Runtime(options_for({}, {"naive.so"})), "add.Tensor"), "naive");
  fs::current_path(before);
}

TEST(Loader, ListsWhatIsUnavailableOrSkipped) {
  EXPECT_THAT([] { scripted("unavailable"); }, FailsWith("scripted.so is unavailable"));
  const TemporaryFolder folder;
  fs::copy_file(test_plugin("scripted"), folder.path() / "scripted.so");
  const std::string in_a_folder = text("plugin_dirs = '", folder.path().string(), "'\n");
  const PluginInfo unavailable =
      plugin_named(runtime_from(in_a_folder + scripted_config("unavailable")), "scripted");
  EXPECT_EQ(unavailable.status, PluginStatus::Unavailable);
  EXPECT_EQ(unavailable.reason, "there is no accelerator");
  EXPECT_THAT(plugin_named(scripted("odd_registrations"), "scripted").skipped,
              ElementsAre(HasSubstr("unknown op"), HasSubstr("register aten::add.Tensor"),
                          HasSubstr("register aten::exp"), HasSubstr("already registered")));
}

TEST(Routing, GoesByPriorityThenByName) {
  const Runtime plain(options_for({}));
  EXPECT_EQ(chosen(plain, "mm"), "simd");
  EXPECT_EQ(chosen(plain, "mm", DType::Float64), "simd");
  EXPECT_EQ(chosen(plain, "mm", DType::Int32), "portable");
  EXPECT_EQ(plain.explain("exp", DType::Int32).dtype, DType::Float32);
  EXPECT_EQ(chosen(plain, "exp", DType::Int32), "simd");
  EXPECT_EQ(chosen(runtime_from("[plugins.portable]\npriority = 101"), "exp"), "portable");
  EXPECT_EQ(chosen(runtime_from("[plugins.simd]\nenabled = false"), "exp"), "portable");
  const std::string naive = test_plugin("naive");
  const std::string aardvark = test_plugin("aardvark");
  EXPECT_EQ(chosen(Runtime(options_for({}, {naive, aardvark})), "add.Tensor"), "aardvark");
  EXPECT_EQ(chosen(Runtime(options_for({}, {aardvark, naive})), "add.Tensor"), "aardvark");
}

TEST(Routing, FollowsTheFirstRuleThatMatches) {
  const Runtime rt = runtime_from(R"(
    [[route]]
    device = "cuda"
    use = ["onednn"]
    [[route]]
    op = "aten::add.Tensor"
    dtype = "float32"
    min_elements = 3
    max_elements = 4
    use = ["portable"]
    [[route]]
    op = "aten::*mm"
    use = ["simd", "portable"]
    [[route]]
    op = "mm"
    use = ["onednn"])");
  const auto adder = [&](std::int64_t count) {
    return who_runs(rt, "add.Tensor", {kFloat32.ones({1}), kFloat32.ones({count})});
  };
  EXPECT_THAT((std::array{adder(2), adder(3), adder(4), adder(5)}),
              ElementsAre("simd", "portable", "portable", "simd"));
  EXPECT_EQ(who_runs(rt, "add.Scalar", {kFloat32.ones({3}), 1}), "portable");
  EXPECT_EQ(chosen(rt, "add.Tensor", DType::Float64, 3), "simd");
  EXPECT_EQ(chosen(rt, "addmm"), "simd");
  const Explanation why = rt.explain("mm", DType::Float32);
  EXPECT_EQ(why.chosen, "simd");
  EXPECT_THAT(why.candidates.at(2).reason, HasSubstr("opmux.toml:11"));
}

TEST(Settings, OptionsBeatTheEnvironmentWhichBeatsTheFile) {
  const TemporaryFolder folder;
  const ScopedVariable config("OPMUX_CONFIG",
                              folder.write("a.toml", "threads = 3\n[[route]]\nuse = 'portable'"));
  EXPECT_EQ(Runtime().threads(), 3);
  EXPECT_EQ(chosen(Runtime(), "exp"), "portable");
  const ScopedVariable threads("OPMUX_THREADS", "5");
  const ScopedVariable backends("OPMUX_BACKENDS", "simd, portable");
  EXPECT_EQ(Runtime().threads(), 5);
  EXPECT_EQ(chosen(Runtime(), "exp"), "simd");
  Options options = options_for({"portable", "simd"});
  options.threads = 7;
  EXPECT_EQ(Runtime(options).threads(), 7);
  EXPECT_EQ(chosen(Runtime(options), "exp"), "portable");
  EXPECT_THAT([] { Runtime(options_for({"smid"})); }, FailsWith("did you mean 'simd'"));
}

TEST(Config, WithDeferToSimdKeepsItsMeaning) {
  const auto with = [](const std::string& lines) {
    return chosen(runtime_from("[plugins.oneDNN]\n" + lines), "mm");
  };
  EXPECT_EQ(with("options = { defer_to_simd = true }"), "simd");
  EXPECT_EQ(with("options = { defer_to_simd = false }"), "onednn");
  EXPECT_EQ(with("options.defer_to_simd = 'false'"), "onednn");
  EXPECT_EQ(with("options.defer_to_simd = false\npriority = 50"), "simd");
  EXPECT_THAT([&] { with("options.defer_to_simd = 'maybe'"); }, FailsWith("unknown option"));
}

TEST(Config, LimitsTheSizeRangesOfOneOp) {
  std::string routes;
  for (int i = 1; i <= 257; ++i)
    routes += text("[[route]]\nop = 'mm'\nuse = 'simd'\nmax_elements = ", i, "\n");
  EXPECT_THAT([&] { runtime_from(routes); }, FailsWith("opmux.toml:1025", "the limit is 256"));
}

TEST(Config, FindsFoldersFromItsOwn) {
  const TemporaryFolder folder;
  fs::create_directory(folder.path() / "vendor");
  fs::copy_file(test_plugin("naive"), folder.path() / "vendor/libnaive.so");
  Options options;
  options.config = folder.write("opmux.toml", "plugin_dirs = ['vendor']");
  EXPECT_EQ(chosen(Runtime(options), "add.Tensor"), "naive");
}

TEST(Config, IsReadAsPeopleSaveAndTypeIt) {
  const std::string clean =
      "[[route]]\nop = 'aten::add.Tensor'\ndtype = 'float32'\nuse = ['portable']\n";
  const auto with = [&](const std::string& from, const std::string& to) {
    std::string changed = clean;
    for (std::size_t at = 0; (at = changed.find(from, at)) != std::string::npos; at += to.size())
      changed.replace(at, from.size(), to);
    return changed;
  };
  std::string utf16 = "\xFF\xFE";
  for (const char letter : with("\n", "\r\n")) utf16 += std::string{letter, '\0'};
  for (const std::string& config :
       {"\xEF\xBB\xBF" + clean, with("\n", "\r\n"), with("\n", "\r"), utf16,
        with("float32", "Float32"), with("float32", "fp32"), with("float32", "float"),
        with("float32", "torch.float32"), with("aten::", ""), with("aten::", "aten."),
        with(".Tensor", ""), with("['portable']", "'Portable'"), "version = 1\n" + clean}) {
    const Runtime rt = runtime_from(config);
    EXPECT_EQ(chosen(rt, "add.Tensor"), "portable") << config;
    EXPECT_EQ(chosen(rt, "add.Tensor", DType::Float64), "simd") << config;
  }
}

TEST(Config, MistakesGiveFileLineAndKey) {
  for (const auto& [config, message] : std::vector<std::pair<std::string, std::string>>{
           {"[plugins.simd]\npriorty = 1",
            "opmux.toml:2: unknown key 'priorty' in [plugins.simd]; did you mean 'priority'?"},
           {"\nthreads = 'two'", "opmux.toml:2: 'threads' must be a whole number"},
           {"threads = 0", "opmux.toml:1: 'threads' must be from 1"},
           {"[/plugins]", "opmux.toml:1: "},
           {"threads = 2 é", "opmux.toml:1: "},
           {"threads = = 2", "opmux.toml:1: "},
           {"plugin_dirs = ['nowhere']", "opmux.toml:1: 'plugin_dirs': there is no folder"},
           {"\n[plugins.smid]",
            "opmux.toml:2: [plugins.smid]: unknown plugin 'smid'; did you mean 'simd'?"},
           {"[plugins.simd]\noptions = { isa = 1 }",
            "opmux.toml:2: 'options' in [plugins.simd]: unknown option 'isa'"},
           {"[[route]]\nuse = ['simd']\nop = 'aten::zz*'",
            "opmux.toml:3: 'op' in [[route]]: 'aten::zz*' matches no op"},
           {"[[route]]\nop = 'mm'\nuse = ['acme']",
            "opmux.toml:3: 'use' in [[route]]: unknown plugin 'acme'"},
           {"[[route]]\ndtype = 'float33'\nuse = 'simd'",
            "opmux.toml:2: 'dtype' in [[route]]: unknown dtype"},
           {"[[route]]\nop = 'mm'", "opmux.toml:1: 'route' lacks 'use'"},
           {"[[route]]\nmin_elements = 5\nmax_elements = 4\nuse = 'simd'", "can never match"},
           {"novelty = 1\nversion = 2", "opmux.toml:2: 'version': the file needs a newer opmux"},
           {std::string(2000, '.'), "at most 1000 dots"},
           {std::string(2 << 20, '#'), "larger than the limit"}}) {
    EXPECT_THAT([&config = config] { runtime_from(config); }, FailsWith(message));
  }
}

}  // namespace
}  // namespace opmux::testing
