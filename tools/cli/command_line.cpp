// The options of every subcommand.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <opmux/detail/python_plugins.hpp>

#include "commands.hpp"
#include "files.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", text("opmux ", version()));
    app_.require_subcommand(1);
    app_.footer("Example:\n  opmux conform --load libacme.so --plugin acme");
    add_inspection();
    add_call();
    add_models();
    add_checks();
    add_timing();
    CLI::App* scaffold =
        add_command("new-plugin", "Write a working plugin project into the folder NAME", "acme",
                    [this] { return new_plugin(common_, new_plugin_); });
    scaffold
        ->add_option("NAME", new_plugin_.folder, "The plugin's name, perhaps at the end of a path")
        ->required();
    scaffold
        ->add_option(
            "--kind", new_plugin_.kind,
            "Kernels in C++, which is the default, a compiler of subgraphs, or kernels in Python")
        ->check(CLI::IsMember({"kernels", "graph", "python"}));
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& done) {
      return app_.exit(done);
    } catch (const CLI::ParseError& error) {
      const bool unknown = app_.get_subcommands().empty() && argc > 1;
      throw Error(
          ErrorKind::Usage,
          text(unknown ? text("unknown command '", argv[1], "'") : error.what(), "; see --help"));
    }
    const CLI::App* chosen = app_.get_subcommands().front();
    // An unset variable in a script must not mean that nothing is saved, or nothing is read.
    for (const char* flag : {"--output", "--trace", "--html", "--junit", "--cases",
                             "--known-failures", "--program", "--model", "--baseline"}) {
      const CLI::Option* option = chosen->get_option_no_throw(flag);
      if (option != nullptr && option->count() > 0 && option->as<std::string>().empty())
        throw Error(ErrorKind::Usage, text(flag, " needs a name, and was given an empty one"));
    }
    require_python_if_needed({argv + 1, argv + argc});
    if (chosen->count("--config") > 0) common_.options.config = config_;
    common_.read_config();
    for (const std::string& plugin : common_.options.load) claim_input(plugin);
    if (common_.json) reserve_standard_output("--json");
    return actions_.at(chosen)();
  }

 private:
  void require_python_if_needed(const std::vector<std::string>& words) const {
    const auto file = std::ranges::find_if(common_.options.load, detail::is_python_file);
    if (file == common_.options.load.end() || detail::python_loader() != nullptr) return;
    std::string command = "python -m opmux";
    for (const std::string& word : words) command += " " + shell_word(word);
    throw Error(
        ErrorKind::Usage,
        text(*file, " needs Python. With opmux's Python package installed, run: ", command));
  }

  /// Each use of the flag takes one value, so that positional arguments may follow it.
  static CLI::Option* add_repeatable(CLI::App* command, const std::string& flag,
                                     std::vector<std::string>& values, const std::string& type,
                                     const std::string& help) {
    return command->add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
  }

  /// Taken as they are: as positionals, CLI11 would split "[1,2]" and refuse "-inf".
  static std::vector<std::string> remaining_words(const CLI::App* command) {
    std::vector<std::string> words = command->remaining();
    std::erase(words, "--");
    const auto flag =
        std::ranges::find_if(words, [](const std::string& word) { return word.starts_with("--"); });
    if (flag != words.end()) throw CLI::ValidationError("unknown option " + *flag);
    return words;
  }

  static void take_words(CLI::App* command, const char* first_name, std::string& first,
                         std::vector<std::string>& rest) {
    command->allow_extras()->callback([command, first_name, &first, &rest] {
      const std::vector<std::string> words = remaining_words(command);
      if (words.empty()) throw CLI::RequiredError(first_name);
      first = words.front();
      rest.assign(words.begin() + 1, words.end());
    });
  }

  CLI::App* add_command(const std::string& name, const std::string& summary,
                        const std::string& example, std::function<int()> action) {
    CLI::App* command = app_.add_subcommand(name, summary);
    command->footer("Example:\n  opmux " + name + " " + example);
    command->add_option("--config", config_, "A TOML config (default: OPMUX_CONFIG)")
        ->type_name("FILE");
    add_repeatable(command, "--load", common_.options.load, "FILE",
                   "Load this plugin too: a .so, or a .py under python -m opmux");
    add_repeatable(command, "--backends", common_.options.backends, "A,B",
                   "Only these plugins, in this order")
        ->delimiter(',');
    command->add_option("--device", common_.device,
                        "Where tensors live, such as cuda (default: cpu)");
    command->add_option("--threads", common_.options.threads, "Threads per call")
        ->check(CLI::Range(1, 1024));
    command->add_flag("--json", common_.json, "Print one JSON object");
    actions_[command] = std::move(action);
    return command;
  }

  static void add_precision(CLI::App* command, Precision& precision) {
    const auto read = [&precision](const std::vector<std::string>& names) {
      for (const std::string& name : names) precision = precision | profile_named(name);
    };
    command
        ->add_option_function<std::vector<std::string>>(
            "--precision", read, "Judge by these profiles too: tf32, ftz, winograd, fast_math")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->type_name("A,B");
  }

  static void add_reference(CLI::App* command, std::string& reference) {
    command->add_option("--reference", reference, "Compare with this plugin (default: portable)")
        ->type_name("PLUGIN");
  }

  template <class Seconds>
  static void add_timeout(CLI::App* command, Seconds& seconds, const std::string& help) {
    // A NaN would pass the check of the range.
    const auto refuse_nan = [](const std::string& word) {
      return std::string(std::isnan(std::strtod(word.c_str(), nullptr)) ? "give a number" : "");
    };
    command->add_option("--timeout", seconds, help)
        ->type_name("SECONDS")
        ->check(CLI::Range(0.01, 1e6))
        ->check(refuse_nan);
  }

  static void add_selection(CLI::App* command, Selection& selection,
                            const std::string& dtype_help) {
    add_repeatable(command, "--dtype", selection.dtypes, "DTYPE", dtype_help + "; may be repeated")
        ->delimiter(',');
    add_repeatable(command, "--plugin", selection.plugins, "NAME",
                   "Only this plugin; may be repeated")
        ->delimiter(',');
    add_repeatable(command, "--op", selection.ops, "GLOB",
                   "Only the ops that match; may be repeated");
  }

  void add_inspection() {
    add_command("plugins", "List the plugins that were found", "--load libacme.so",
                [this] { return list_plugins(common_); });
    CLI::App* ops =
        add_command("ops", "List the ops, and each plugin's dtypes for them", "--op 'aten::*mm'",
                    [this] { return list_ops(common_, selection_.ops); });
    add_repeatable(ops, "--op", selection_.ops, "GLOB",
                   "Only these ops, with their schemas and contracts; may be repeated");
    CLI::App* why = add_command("explain", "Say who gets a call, and why not the others",
                                "aten::mm --dtype float32 --shape 64,64",
                                [this] { return explain(common_, explain_); });
    why->add_option("op", explain_.op, "The op's name")->required();
    why->add_option("--dtype", explain_.dtype, "The inputs' dtype (default: float32)");
    why->add_option("--shape", explain_.shape, "The largest tensor's shape, such as 64,64");
  }

  void add_call() {
    CLI::App* command = add_command("call", "Run one op on files and literals",
                                    "aten::add.Tensor a.npy b.npy alpha=2 -o sum.npz",
                                    [this] { return call(common_, call_); });
    command->usage(
        "opmux call [OPTIONS] OP ARG... [NAME=VALUE]...\n\n"
        "An ARG or VALUE is F.npy, F.npz, F.safetensors, F.npz:KEY, or a literal: 2, 0.5, true, "
        "none, [1,2], "
        "float16.");
    command->add_option("-o,--output", call_.output, "Save the results as out0, out1, ...")
        ->type_name("F.npz");
    take_words(command, "OP", call_.op, call_.arguments);
  }

  static CLI::Option* add_program(CLI::App* command, ModelRequest& model) {
    return command->add_option("--program", model.program, "This one of the archive's programs")
        ->type_name("NAME");
  }

  static void add_model(CLI::App* command, ModelRequest& model) {
    command->usage(
        "opmux " + command->get_name() +
        " [OPTIONS] MODEL.pt2 INPUT... [NAME=INPUT]...\n\n"
        "An INPUT is F.npy, F.npz, F.safetensors, F.npz:KEY, F.safetensors:KEY, or a literal: 2, "
        "true, [[1,2]].");
    command->add_flag("--no-optimize", model.no_optimize, "Run the graph as it was saved");
    add_program(command, model);
    take_words(command, "MODEL.pt2", model.file, model.inputs);
  }

  /// For a command that takes a model's own calls in place of its usual ones.
  static CLI::Option* add_model_option(CLI::App* command, ModelRequest& model,
                                       const std::string& help) {
    command->usage("opmux " + command->get_name() + " [OPTIONS] [--model MODEL.pt2 INPUT...]");
    CLI::Option* file = command->add_option("--model", model.file, help + "; INPUT is as for run")
                            ->type_name("MODEL.pt2");
    command->add_flag("--no-optimize", model.no_optimize, "The calls of the graph as it was saved")
        ->needs(file);
    add_program(command, model)->needs(file);
    command->allow_extras()->callback([command, file, &model] {
      model.inputs = remaining_words(command);
      if (!model.inputs.empty() && file->count() == 0)
        throw CLI::ValidationError(
            text("'", model.inputs.front(), "' was not expected: only --model takes inputs"));
    });
    return file;
  }

  void add_models() {
    CLI::App* inspecting = add_command(
        "inspect", "List a model's inputs, outputs and weights, and who gets its ops",
        "model.pt2 --load libacme.so", [this] { return inspect_model(common_, model_); });
    inspecting->add_option("MODEL.pt2", model_.file, "A file that torch.export saved")->required();
    add_program(inspecting, model_);

    CLI::App* running = add_command("run", "Run a model that torch.export saved",
                                    "model.pt2 tokens.npy attention_mask=mask.npy -o logits.npz",
                                    [this] { return run_model(common_, run_); });
    add_model(running, run_.model);
    running
        ->add_option("-o,--output", run_.output,
                     "Save the outputs by their names, or as out0, out1, ...")
        ->type_name("F.npz");
    running->add_flag("--profile", run_.profile,
                      "Show the time by op and plugin, and the fallbacks");
    running->add_option("--trace", run_.trace, "Write a trace that Perfetto opens")
        ->type_name("FILE");

    CLI::App* comparing =
        add_command("compare", "Check a model's kernel calls and rewrites against the reference",
                    "model.pt2 image.npy --load libacme.so --html drift.html",
                    [this] { return run_compare(common_, compare_); });
    add_model(comparing, compare_.model);
    add_precision(comparing, compare_.precision);
    add_reference(comparing, compare_.reference);
    add_timeout(comparing, compare_.timeout, "When one kernel call counts as hung (default: 60)");
    comparing
        ->add_option("--cases", compare_.cases,
                     "Where a divergent call is saved (default: opmux-failures)")
        ->type_name("FOLDER");
    comparing->add_option("--html", compare_.html, "Also write a page, with a plot of the drift")
        ->type_name("FILE");
  }

  void add_checks() {
    CLI::App* suite = add_command("conform", "Run the conformance suite on each plugin alone",
                                  "--load libacme.so --plugin acme --html report.html",
                                  [this] { return conform(common_, conform_); });
    add_selection(suite, conform_.selection, "Only this routing dtype");
    add_reference(suite, conform_.reference);
    suite->add_flag(
        "--exhaustive", conform_.exhaustive,
        "Also put every 16-bit and float32 value through the unary ops (minutes for each op)");
    add_model_option(suite, conform_.model, "Take this model's own calls as the cases")
        ->excludes("--exhaustive");
    add_precision(suite, conform_.precision);
    suite->add_flag("--quick", conform_.quick, "Only a few small cases, for a simulator")
        ->excludes("--exhaustive")
        ->excludes("--model");
    suite->add_flag("--no-deep", conform_.no_deep, "Leave out the deep cases");
    suite
        ->add_flag("--deep", conform_.deep,
                   "Give the deep cases to plugins of over 256 kernels too")
        ->excludes("--no-deep")
        ->excludes("--quick")
        ->excludes("--model");
    suite
        ->add_option("--max-elements", conform_.max_elements,
                     "Leave out the large cases that have a larger input; 0 for all of them")
        ->type_name("N")
        ->excludes("--model")
        ->check(CLI::Range(std::int64_t{0}, INT64_MAX));
    suite->add_option("--seed", conform_.seed, "For the cases' values (default: 0)");
    suite->add_option("--shard", conform_.shard, "Only part I of N, from 1")->type_name("I/N");
    suite->add_option("--jobs", conform_.jobs, "Worker processes (default: one for each core)")
        ->check(CLI::Range(1, 1024));
    add_timeout(suite, conform_.timeout,
                "When one check counts as hung (default: 10, or 60 with --model or Python)");
    suite->add_option("--known-failures", conform_.known_failures, "A TOML list of what may fail")
        ->type_name("FILE");
    suite
        ->add_option("--cases", conform_.cases,
                     "Where failing cases are saved (default: opmux-failures)")
        ->type_name("FOLDER");
    suite->add_flag_callback(
        "--no-cases", [this] { conform_.cases.clear(); }, "Neither shrink nor save failing cases");
    suite->add_option("--junit", conform_.junit, "Also write JUnit XML")->type_name("FILE");
    suite->add_option("--html", conform_.html, "Also write a page")->type_name("FILE");

    CLI::App* again = add_command("replay", "Run a saved case again, in this process",
                                  "opmux-failures/acme-exp-float32.npz --load libacme.so",
                                  [this] { return replay(common_, replay_); });
    again->add_option("case", replay_.file, "A file that conform or compare saved")->required();
    again->add_option("--plugin", replay_.plugin, "On this plugin (default: the one that failed)")
        ->type_name("NAME");
  }

  void add_timing() {
    CLI::App* timing = add_command("bench", "Time the plugins side by side",
                                   "--op aten::exp --dtype bfloat16 --shape 512,512",
                                   [this] { return run_bench(common_, bench_); });
    add_selection(timing, bench_.selection, "The inputs' dtype (default: float32)");
    add_repeatable(timing, "--shape", bench_.shapes, "SIZES",
                   "The first input's, or M,K,N for a matrix product; may be repeated");
    add_model_option(timing, bench_.model, "Time this model's own calls")->excludes("--shape");
    timing
        ->add_option("--baseline", bench_.baseline,
                     "Fail if a row has become slower than in this output of --json")
        ->type_name("OLD.json");

    CLI::App* tuning =
        add_command("tune", "Write a config that routes to the fastest plugins that pass the suite",
                    "--load libacme.so -o opmux.toml", [this] { return tune(common_, tune_); });
    add_selection(tuning, tune_.selection, "Only this routing dtype");
    tuning->add_option("-o,--output", tune_.output, "The config to write")
        ->type_name("FILE")
        ->required();
  }

  CLI::App app_{"Runs PyTorch's tensor operators on plugin backends, and checks those backends.",
                "opmux"};
  std::map<const CLI::App*, std::function<int()>> actions_;
  Common common_;
  std::string config_;
  Selection selection_;
  ExplainRequest explain_;
  CallRequest call_;
  ModelRequest model_;
  RunRequest run_;
  CompareRequest compare_;
  ConformRequest conform_;
  ReplayRequest replay_;
  BenchRequest bench_;
  TuneRequest tune_;
  NewPluginRequest new_plugin_;
};

}  // namespace

int run_command_line(int argc, char** argv) { return CommandLine().run(argc, argv); }

}  // namespace opmux::cli
