// A saved case, or just its description, which then gets a few arrays.
#include "conformance/cases/saved_case.hpp"

#include "arrays/array_file.hpp"
#include "conformance/database/catalogue.hpp"
#include "fuzzing.hpp"

void opmux::fuzzing::try_input(std::string_view bytes) try {
  using namespace conformance;
  std::string file(bytes);
  if (bytes.starts_with('{')) {
    const Floats numbers(12, 1);
    const Tensor matrix = Tensor::borrow(numbers.data(), {3, 4}, DType::Float64);
    file = arrays::encode_npz(
        {{"self", matrix.copy_as(DType::Float32)},
         {"other", matrix.copy_as(DType::Int64)},
         {"case", Tensor::borrow(bytes.data(), {std::ssize(bytes)}, DType::UInt8)}});
  }
  const SavedCase saved = read_case(as_file(file));
  describe(saved.call);
  for (const auto& [arg_index, tensor] : tensors_of(op_named(saved.op), saved.call))
    read_all(tensor);
  small_runtime().call(saved.op, saved.call.args, saved.call.keywords);
} catch (const Error&) {
  return;
}

FUZZ_EXPORT std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                                std::size_t room, unsigned seed) {
  return opmux::fuzzing::mutate_json(data, size, room, seed);
}
