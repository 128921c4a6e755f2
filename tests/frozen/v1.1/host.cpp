// An application on what the C++ API gained with ABI 1.1. It takes counter.pt2.
#include <fstream>
#include <iostream>
#include <iterator>
#include <opmux/program.hpp>

int main(int argc, char** argv) {
  using namespace opmux;
  const Runtime rt(Options{.backends = {"portable"}});
  std::ifstream file(argv[argc - 1], std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const Program alone(rt, std::as_bytes(std::span(bytes)), {.name = "scale"});
  const ValueSpec& input = alone.inputs().at(0);
  std::cout << input.name << ' ' << name_of(*input.dtype) << ' '
            << (input.shape == Ints{kDynamicSize}) << ' ' << alone.outputs().at(0).name << '\n';

  std::vector<float> numbers{1, 2, 3};
  const Tensor x = Tensor::borrow(numbers.data(), {3}, DType::Float32);
  const auto shared = Program::load_all(rt, argv[argc - 1]);
  std::string plugin;
  const Watcher watcher{.on_kernel = [](const KernelRun&) {},
                        .should_stop = [] { return false; },
                        .before_kernel = [&](const KernelRun& run) { plugin = run.step.plugin; }};
  shared.at("add").run({x}, {}, watcher);
  std::cout << *shared.at("scale").run({x})[0].tensor().data<float>() << ' ';
  shared.at("add").reset();
  std::cout << *shared.at("scale").run({x})[0].tensor().data<float>() << ' ' << plugin << ' '
            << names_of(kTf32 | profile_named("ftz")).at(1) << '\n';
}
