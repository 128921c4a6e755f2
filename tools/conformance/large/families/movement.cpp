// Large cases of the ops that index, copy or make tensors.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

void list_lookups(LargeCaseTable& table) {
  // The first is a vocabulary whose last rows start past element 2^24.
  for (const auto& [rows, indices] : {std::pair{"T[131101, 131/3]", "int64[1031]:[0, 131100]"},
                                      {"T[131101, 16/3]", "int32[4099]:[0, 131100]"},
                                      {"T[263, 4099/13]", "int64[523]:[0, 262]"},
                                      {"T[1031, 31/7]", "int64[70001/1021]:[0, 1030]"}}) {
    table.add({"index_select"}, text(rows, ", 0, ", indices));
    table.add({"index.Tensor"}, text(rows, ", [", indices, "]"));
    table.add({"embedding"}, text(rows, ", ", indices));
  }
  table.add({"index_select"}, "T[31/3, 70001], 1, int64[70001/1021]:[0, 70000]");
  table.add({"index_select"}, "T[70001/7, 9, 3], 1, int64[11]:[0, 8]");
  table.add({"index.Tensor"},
            "T[523, 541], [int64[2100001/4099]:[-523, 522], int64[2100001/4099]:[-541, 540]]");
  table.add({"index.Tensor"}, "T[140009, 9/2], [bool[140009]]");
  for (const char* call : {"T[17/2, 131101], 1, int64[17/2, 1031]:[0, 131100]",
                           "T[70001/7, 31], 1, int64[70001/7, 31]:[0, 30]",
                           "T[70001, 31/3], 0, int64[70001/1021, 31/3]:[0, 70000]",
                           "T[523/7, 1033], 1, int64[523/7, 4103]:[0, 1032]"})
    table.add({"gather"}, call);
  for (const char* mode : {"0", "1", "2"}) {
    table.add({"_embedding_bag"}, text("T[131101, 19/3], int64[70001]:[0, 131100], ",
                                       "int64[1031]:[0, 70000], false, ", mode));
    table.add({"_embedding_bag"},
              text("T[263, 1031/7], int64[523]:[0, 262], int64[67]:[0, 522], false, ", mode));
    table.add({"_embedding_bag"},
              text("T[263, 3], int64[140009]:[0, 262], int64[70001]:[0, 140008], false, ", mode));
  }
}

void list_scatters(LargeCaseTable& table) {
  struct Scatter {
    const char* self;
    int64_t dim;
    const char* index;
    int64_t highest;
  };
  for (const auto& [self, dim, index, highest] : {Scatter{"17/2, 131101", 1, "17/2, 70001", 131100},
                                                  Scatter{"70001/7, 31", 1, "70001/7, 31", 30},
                                                  Scatter{"70001, 31/3", 0, "4099, 31/3", 70000}}) {
    const std::string start =
        text("T[", self, "], ", dim, ", int64[", index, "]:[0, ", highest, "], ");
    const std::string call = text(start, "T[", index, "]");
    table.add({"scatter.src"}, {call, Filling::DistinctIndices});
    table.add({"scatter.value"}, start + "1");
    table.add({"scatter_add"}, call);
    for (const char* reduce : {"sum", "amax"})
      table.add({"scatter_reduce.two"}, text(call, ", \"", reduce, "\""));
  }
  // More than 2^16 terms meet in one element.
  const std::string crowded = "T[2], 0, int64[140009]:[0, 1], T[140009]";
  table.add({"scatter_add"}, {crowded, Filling::ExactSums});
  table.add({"scatter_reduce.two"}, {crowded + ", \"sum\"", Filling::ExactSums});
  table.add({"scatter_reduce.two"}, {crowded + ":[1, 9], \"mean\"", Filling::Random, kNumbers});
  table.add({"index_put"}, {"T[2], [int64[140009]:[0, 1]], T[140009], true", Filling::ExactSums});
  table.add({"embedding_dense_backward"},
            {"T[140009, 3], int64[140009]:[0, 1], 2, -1, false", Filling::ExactSums});

  for (const auto& [rows, count, width] :
       {std::tuple{131101, 70001, "19/3"}, {523, 263, "4099/13"}}) {
    const std::string self = text("T[", rows, ", ", width, "], ");
    const std::string index = text("int64[", count, "]:[0, ", rows - 1, "]");
    const std::string values = text("T[", count, ", ", width, "]");
    table.add({"index_put"}, {text(self, "[", index, "], ", values), Filling::DistinctIndices});
    table.add({"index_put"}, text(self, "[", index, "], ", values, ", true"));
    table.add({"index_copy", "index_add"},
              {text(self, "0, ", index, ", ", values), Filling::DistinctIndices});
    table.add({"embedding_dense_backward"}, text(values, ", ", index, ", ", rows, ", -1, false"));
  }
  table.add({"index_put"}, "T[523, 541], [bool[523, 541]], T[]");
}

void list_masks(LargeCaseTable& table) {
  for (const char* shape : {"1451, 1453", "70001, 3", "3, 70001"}) {
    table.add({"masked_select"}, text("T[", shape, "], bool[", shape, "]"));
    table.add({"masked_scatter"}, text("T[", shape, "], bool[", shape, "], T[", shape, "]"));
    table.add({"nonzero"}, {text("T[", shape, "]:[-2, 2]"), Filling::LateMaximum});
  }
  table.add({"repeat_interleave.Tensor"}, "T[140009]:[0, 30]");
  table.add({"repeat_interleave.Tensor"},
            {"T[3]:[70001, 80000]", Filling::Random, DTypeSet(DType::Int32) | DType::Int64});
  for (const char* call : {"T[1451, 1453], -3", "T[70001/7, 5, 6]", "T[3, 70001], 66000",
                           "T[70001, 3], -66000", "T[12/5, 263, 259]@021, 1"})
    table.add({"tril", "triu"}, call);
}

void list_copies(LargeCaseTable& table) {
  for (const char* input : {"T[1451/13, 1453/11]@10", "T[70001/7, 31]@10", "T[2100001/4099]",
                            "T[9/2, 259/7, 31, 33]@0231", "T[2, 12/5, 1031/7, 80]@0213"}) {
    table.add({"detach_copy"}, input);
    table.add({"clone", "contiguous"}, text(input, ", memory_format=\"contiguous_format\""));
    table.add({"_to_copy"}, text(input, ", dtype=float32, memory_format=\"contiguous_format\""));
  }
  for (const char* dtype : {"bfloat16", "float16", "float64", "int32", "int8", "bool"})
    table.add({"_to_copy"},
              {text("T[2100001/4099]:[0, 99], dtype=", dtype), Filling::Random, kReals});
  for (const char* call :
       {"[T[4099/7, 259], T[4099/7, 264]], 1", "[T[70001, 31/3], T[1031, 31/3], T[3, 31/3]], 0",
        "[T[2, 8/3, 2051, 64/7], T[2, 8/3, 1, 64/7]], 2", "[T[70001/7, 3], T[70001/7, 31]], 1",
        "[T[9/2, 131, 31/7, 33]@0231, T[9/2, 67, 31/7, 33]@0231], 1",
        "[T[17/2, 131101], T[17/2, 70001]], 1"})
    table.add({"cat"}, call);
  table.add({"stack"}, "[T[70001/7, 31], T[70001/7, 31]], 2");
  table.add({"stack"}, "[T[1451/13, 1453], T[1451/13, 1453]], 0");
  table.add({"cat"},
            "[T[70001/7, 1], T[70001/7, 1], T[70001/7, 1], T[70001/7, 1], T[70001/7, 1]], 1");
  for (const char* call : {"T[17/2, 131101], [1]", "T[70001, 31/3], [0]", "T[70001/7, 31], [1]",
                           "T[9/2, 3, 300, 301], [2, 3]"})
    table.add({"flip"}, call);
  for (const char* call :
       {"T[3, 70001/7, 11], 0", "T[1451/13, 3, 523], 1", "T[300007/13, 7], 1", "T[4099/13, 19], 1"})
    table.add({"unbind_copy.int"}, call);
  for (const char* call : {"T[70001/7, 62], 1", "T[523/7, 8206], 1", "T[2, 262, 8209/13], 1"})
    table.add({"glu"}, call);
}

void list_factories(LargeCaseTable& table) {
  for (const char* shape : {"[70001/7, 31]", "[16781573/4099]"}) {
    table.add({"full"}, text(shape, ", 1, dtype=T"));
    table.add({"zeros", "ones"}, text(shape, ", dtype=T"));
  }
  const DTypeSet wide = DTypeSet(DType::Int32) | DType::Int64 | DType::Float32 | DType::Float64;
  table.add({"arange.start_step"}, {"16777000, 17180000, 3, dtype=T", Filling::Random, wide});
  table.add({"arange.start_step"}, {"0, 2100, 0.001, dtype=T", Filling::Random, kFloats});
  table.add({"randperm"}, {"140009, dtype=T", Filling::Random, wide});
  table.add({"rand", "randn"}, "[1451, 1453], dtype=T");
  table.add({"native_dropout"}, {"T[1451, 1453], 0.25, true", Filling::Random, kFloats});
}

}  // namespace

void list_movement(LargeCaseTable& table) {
  list_lookups(table);
  list_scatters(table);
  list_masks(table);
  list_copies(table);
  list_factories(table);
}

}  // namespace opmux::conformance
